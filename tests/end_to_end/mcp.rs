//! Corrobora as the client of a search server that is made with the official MCP SDK for Python.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;

use crate::process::Process;
use crate::server::Server;
use crate::site::{Finish, Site};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.py");

fn serve_http(python: &str) -> (Process, String) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let server = Process::start(Command::new(python).args([SERVER, &address.port().to_string()]));
    while TcpStream::connect(address).is_err() {
        assert!(!server.stderr.is_closed(), "the server did not start");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    (server, format!("mcp=http://{address}/mcp"))
}

#[test]
#[ignore = "needs TEST_PYTHON, a Python with the `mcp` package"]
fn a_real_mcp_server_is_searched_over_stdio_and_http() {
    let site = Site::new();
    let python = std::env::var("TEST_PYTHON").unwrap();
    let stdio = format!("mcp={}", shlex::try_join([&*python, SERVER]).unwrap());
    let (_server, http) = serve_http(&python);
    let search = |query, service| site.command(&["search", query, "--search", service, "--cache", "off"]);
    for service in [&stdio, &http] {
        let found = search("oats; $(rye)", service).json();
        let first = json!({"url": "mills://0", "title": "Mill 0", "text": "About oats; $(rye).", "is_excerpt": false});
        assert_eq!((&found[0], found.as_array().unwrap().len()), (&first, 5));
        assert_eq!(search("nothing", service).json(), json!([]));
        search("fail", service).assert_fails(1, &["mcp failed: Error executing tool search_mills"]);

        let model = Server::prompt();
        let outcome = site.ask_the_web(&model, service, &["-k", "4"]).json();
        assert_eq!(outcome["status"], "complete");
        assert_eq!(outcome["graph"]["evidence"][0]["url"], "mills://0");
    }
    assert_eq!(search("crash once", &stdio).json()[0]["text"], "About crash once.");
    let broken = format!("mcp={} -c 'import no_such_module'", shlex::try_quote(&python).unwrap());
    search("oats", &broken).assert_fails(1, &["No module named 'no_such_module'"]);

    let table = json!([python, SERVER]);
    site.configure(&format!(
        "[services.shelf]\nkind = 'mcp'\ncommand = {table}\ntool = 'look_up'\narguments = {{ shelf = 'B' }}"
    ));
    assert_eq!(search("oats", "shelf").json()[0]["text"], "Shelf B has oats.");
}
