//! A search tool of an MCP server, over stdio or HTTP.

mod results;
mod signature;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::SearchResult;
use crate::SearchRequest;
use crate::web::{Api, AttemptError, timeout_message};
use signature::Signature;

/// This is added to a call's deadline, since a server may have to start, and an older one may ignore the first probe.
const STARTUP_ALLOWANCE: Duration = Duration::from_secs(30);

/// A command inherits only the variables that programs need to start, find their files and reach the network.
#[rustfmt::skip]
const INHERITED_VARIABLES: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "LD_LIBRARY_PATH",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "VIRTUAL_ENV", "PYTHONPATH", "NODE_PATH", "JAVA_HOME",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE",
    "APPDATA", "LOCALAPPDATA", "COMSPEC", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE",
];

/// Which tool to call, and how. Whatever is not given is inferred from the server's list of tools.
#[derive(Clone, Default, Serialize)]
pub struct Tool {
    /// A program and its arguments. If this is empty, the server is at the account's URL.
    pub command: Vec<String>,
    pub name: Option<String>,
    pub query_argument: Option<String>,
    /// These arguments are sent with every call.
    pub arguments: serde_json::Map<String, serde_json::Value>,
    /// The folder in which the command runs. The default is this process's working folder.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    /// The variables that the user gave to this command, with their values.
    #[serde(skip)]
    pub variables: BTreeMap<String, String>,
}

impl Tool {
    /// The command's folder, if the command names a file by a path that is relative to it.
    pub fn folder_if_relative(&self) -> Option<&Path> {
        let is_in =
            |folder: &Path, part: &String| Path::new(part).is_relative() && folder.join(part).exists();
        self.folder.as_deref().filter(|folder| self.command.iter().any(|part| is_in(folder, part)))
    }
}

struct Connection {
    client: Client,
    signature: Signature,
}

type Client = RunningService<RoleClient, ()>;
type Slot = tokio::sync::Mutex<Option<Arc<Connection>>>;

/// Runs share one connection to each server. A server that has exited is restarted when it is next needed.
#[derive(Default)]
pub(crate) struct Connections(DashMap<String, Arc<Slot>>);

pub(super) fn server(base: &url::Url, tool: &Tool) -> String {
    format!("{base} {}", serde_json::json!(tool))
}

pub(super) async fn search(api: Api<'_>, tool: &Tool, request: &SearchRequest) -> SearchResult {
    let Api { web, account } = api;
    let server = server(&account.base, tool);
    let identity = format!("{server} {:?}", (&account.key, &tool.variables, &tool.folder));
    let slot = web.state.mcp.0.entry(identity).or_default().clone();
    let attempt = || async {
        let connection = connection(&slot, api, tool).await?;
        let Connection { client, signature } = &*connection;
        let call = CallToolRequestParams::new(signature.tool.clone())
            .with_arguments(signature.arguments(tool, request));
        let result = tokio::time::timeout(web.config.timeout, client.call_tool(call)).await;
        let cause = match result {
            Ok(Ok(result)) => {
                return results::read(&serde_json::to_value(result).unwrap_or_default(), &signature.tool);
            }
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(AttemptError::Permanent(format!("failed: {}", error.message)));
            }
            Err(_) => timeout_message(web.config.timeout),
            Ok(Err(error)) => error.to_string(),
        };
        slot.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        Err(transport_error(cause))
    };
    let gate = web.gate(&server, account.limit());
    let deadline = web.config.timeout + STARTUP_ALLOWANCE;
    gate.call(&account.name, deadline, attempt).await.map_err(|error| account.redact_and_advise(error))
}

async fn connection(slot: &Slot, api: Api<'_>, tool: &Tool) -> Result<Arc<Connection>, AttemptError> {
    let mut slot = slot.lock().await;
    if let Some(connection) = slot.clone().filter(|connection| !connection.client.is_transport_closed()) {
        return Ok(connection);
    }
    let client = match tool.command.split_first() {
        Some((program, arguments)) => spawn_server(program, arguments, tool).await?,
        None => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(api.account.base.as_str());
            config.auth_header = api.account.key.clone();
            let http = api.client().map_err(|error| AttemptError::Permanent(error.to_string()))?;
            let transport = StreamableHttpClientTransport::with_client(http.clone(), config);
            ().serve_with_lifecycle(transport, any_protocol_version()).await.map_err(transport_error)?
        }
    };
    let tools =
        serde_json::to_value(client.list_all_tools().await.map_err(transport_error)?).unwrap_or_default();
    let signature = Signature::infer(&tools, tool).map_err(AttemptError::Fatal)?;
    Ok(slot.insert(Arc::new(Connection { client, signature })).clone())
}

async fn spawn_server(program: &str, arguments: &[String], tool: &Tool) -> Result<Client, AttemptError> {
    let mut command = tokio::process::Command::new(program);
    let is_inherited =
        |name: &std::ffi::OsStr| INHERITED_VARIABLES.iter().any(|known| name.eq_ignore_ascii_case(known));
    let inherited = std::env::vars_os().filter(|(name, _)| is_inherited(name));
    command.args(arguments).env_clear().envs(inherited).envs(&tool.variables).kill_on_drop(true);
    if let Some(folder) = &tool.folder {
        command.current_dir(folder);
    }
    let not_started =
        |cause: &dyn std::fmt::Display| AttemptError::Fatal(format!("did not start as `{program}`: {cause}"));
    let spawned = TokioChildProcess::builder(command).stderr(Stdio::piped()).spawn();
    let (transport, log) = spawned.map_err(|error| not_started(&error))?;

    // The server's log would disturb the progress display, so it is captured. Its last line explains a failure.
    let (sender, last_line) = tokio::sync::watch::channel(None);
    let logger = tokio::spawn(async move {
        let mut lines = BufReader::new(log?).split(b'\n');
        while let Some(line) = lines.next_segment().await.ok()? {
            let line = String::from_utf8_lossy(&line).trim().to_owned();
            tracing::debug!(line, "an MCP server's log");
            sender.send_replace(Some(line));
        }
        Some(())
    });
    let error = match ().serve_with_lifecycle(transport, any_protocol_version()).await {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    let _ = tokio::time::timeout(Duration::from_secs(1), logger).await;
    let cause = last_line.borrow().clone().unwrap_or_else(|| error.to_string());
    Err(not_started(&cause))
}

fn any_protocol_version() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    }
}

/// Classifies a transport error by its text, since rmcp reports an HTTP status nowhere else.
fn transport_error(error: impl ToString) -> AttemptError {
    let cause = error.to_string();
    let marks = ["Auth required", "Insufficient scope", "HTTP 401", "HTTP 403"];
    if marks.iter().any(|mark| cause.contains(mark)) {
        AttemptError::Fatal("does not accept the key".into())
    } else {
        AttemptError::Transient(format!("failed: {cause}"))
    }
}
