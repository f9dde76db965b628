//! Keeps a parser that crashes, stalls or eats memory from taking the program with it.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use super::{Article, docx, html, pdf};

const DEADLINE: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 64 << 20;
#[cfg(target_os = "linux")]
const MEMORY_BYTES: u64 = 2 << 30;
/// Set in a child process, to the parser that it is to run.
const ERRAND: &str = "CORROBORA_PARSE_AND_EXIT";
const UNSTARTED: &str = "no parser could start";
const LATE: &str = "its parser did not finish";
const CRASHED: &str = "it crashed its parser";

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub(super) enum Parser {
    Html,
    Pdf,
    Docx,
}

/// Has each HTML, PDF and DOCX file parsed in a process of its own. Call it first in `main`: the
/// processes are copies of your program, in which this call does the work and exits.
///
/// Without it, parsers run on threads. A panic or a stall is still survived, but a stalled thread
/// cannot be ended, and a parser that exhausts its stack or the memory ends the program.
pub fn isolate_parsers() {
    if let Ok(errand) = std::env::var(ERRAND) {
        std::process::exit(i32::from(serve(&errand).is_none()));
    }
    // Unlike the program's path, this link outlasts an upgrade.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    if let Some(program) = own.or_else(|| std::env::current_exe().ok()) {
        let _ = PROGRAM.set(program);
    }
}

fn serve(errand: &str) -> Option<()> {
    #[cfg(target_os = "linux")]
    for (resource, limit) in
        [(rustix::process::Resource::Data, MEMORY_BYTES), (rustix::process::Resource::Core, 0)]
    {
        let _ = rustix::process::setrlimit(
            resource,
            rustix::process::Rlimit { current: Some(limit), maximum: Some(limit) },
        );
    }
    let parser =
        [Parser::Html, Parser::Pdf, Parser::Docx].into_iter().find(|it| format!("{it:?}") == errand)?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).ok()?;
    // A deadline of its own, so that it ends even if its parent was killed.
    let parsed = on_thread(DEADLINE, move || parser.parse(bytes));
    writeln!(std::io::stdout(), "\n{}", serde_json::to_string(&parsed).ok()?).ok()
}

impl Parser {
    /// It blocks.
    pub fn run(self, bytes: Vec<u8>) -> Result<Article, String> {
        let child =
            PROGRAM.get().and_then(|program| start(Command::new(program).env(ERRAND, format!("{self:?}"))));
        match child {
            Some(child) => in_process(DEADLINE, child, bytes),
            None => on_thread(DEADLINE, move || self.parse(bytes)),
        }
    }

    fn parse(self, bytes: Vec<u8>) -> Result<Article, String> {
        match self {
            Self::Html => Ok(html::parse(&String::from_utf8_lossy(&bytes))),
            Self::Pdf => pdf::parse(bytes),
            Self::Docx => docx::parse(bytes),
        }
    }
}

/// Whether a busy machine may be to blame for a parser's failure, and not the file.
pub(super) fn may_pass(cause: &str) -> bool {
    cause.starts_with(UNSTARTED) || cause.starts_with(LATE)
}

fn start(command: &mut Command) -> Option<Child> {
    // Out of Ctrl-C's reach, or a sound file would go on record as having crashed its parser.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

fn in_process(deadline: Duration, mut child: Child, bytes: Vec<u8>) -> Result<Article, String> {
    let pipes = child.stdin.take().zip(child.stdout.take());
    let exchange = move || {
        let (mut input, output) = pipes?;
        input.write_all(&bytes).ok()?;
        drop(input);
        // The last line, in case a parser printed something before it.
        serde_json::from_str(std::io::read_to_string(output).ok()?.lines().next_back()?).ok()
    };
    let parsed = on_thread(deadline, move || exchange().unwrap_or_else(|| Err(CRASHED.into())));
    let _ = (child.kill(), child.wait());
    parsed
}

fn on_thread(
    deadline: Duration,
    parse: impl FnOnce() -> Result<Article, String> + Send + 'static,
) -> Result<Article, String> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("parser".into()).stack_size(STACK_BYTES);
    thread.spawn(move || drop(sender.send(parse()))).map_err(|error| format!("{UNSTARTED}: {error}"))?;
    receiver.recv_timeout(deadline).unwrap_or_else(|error| match error {
        mpsc::RecvTimeoutError::Timeout => Err(format!("{LATE} in {} s", deadline.as_secs())),
        mpsc::RecvTimeoutError::Disconnected => Err(CRASHED.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRIEF: Duration = Duration::from_millis(50);

    #[test]
    fn a_thread_that_panics_or_stalls_is_given_up() {
        assert_eq!(on_thread(DEADLINE, || panic!("a parser's bug")).unwrap_err(), CRASHED);
        let (_hold, never) = mpsc::channel::<String>();
        let stalled = on_thread(BRIEF, move || Err(never.recv().unwrap_or_default()));
        assert!(stalled.unwrap_err().contains("did not finish"));
    }

    #[cfg(unix)]
    #[test]
    fn a_process_that_dies_or_stalls_is_given_up() {
        let run = |deadline, script| {
            in_process(deadline, start(Command::new("sh").args(["-c", script])).unwrap(), vec![0; 1 << 20])
        };
        assert_eq!(run(DEADLINE, "kill -KILL $$").unwrap_err(), CRASHED);
        assert!(run(BRIEF, "exec sleep 1000").unwrap_err().contains("did not finish"));
    }
}
