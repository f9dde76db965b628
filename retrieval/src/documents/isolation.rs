//! Keeps a parser that crashes, stalls or eats memory from taking the program with it.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

#[cfg(target_os = "linux")]
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{Article, ReadError, epub, html, jats, latex, notebook, office, pdf};

const DEADLINE: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 64 << 20;
#[cfg(target_os = "linux")]
const MEMORY_BYTES: u64 = 2 << 30;
/// This variable is set in a child process, and names the parser that it must run.
const PARSER_VARIABLE: &str = "CORROBORA_PARSE_AND_EXIT";

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub(super) enum Parser {
    Html,
    Pdf,
    Office,
    Epub,
    Mail,
    Notebook,
    Latex,
    Jats,
}

/// Has each file that is not plain text, Markdown or records parsed in a process of its own. Call it first in `main`: the
/// processes are copies of your program, in which this call does the work and exits.
///
/// Without it, parsers run on threads. A panic or a stall is still survived, but a stalled thread
/// cannot be ended, and a parser that exhausts its stack or the memory ends the program.
pub fn isolate_parsers() {
    if let Ok(parser_name) = std::env::var(PARSER_VARIABLE) {
        std::process::exit(i32::from(run_as_child(&parser_name).is_none()));
    }
    // Unlike the program's path, this link outlasts an upgrade.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    if let Some(program) = own.or_else(|| std::env::current_exe().ok()) {
        let _ = PROGRAM.set(program);
    }
}

fn run_as_child(parser_name: &str) -> Option<()> {
    #[cfg(target_os = "linux")]
    for (resource, limit) in [(Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let parser = Parser::ALL.into_iter().find(|it| format!("{it:?}") == parser_name)?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).ok()?;
    // The child has a deadline of its own, so that it ends even if its parent was killed.
    let parsed = parse_on_thread(DEADLINE, move || parser.parse(bytes));
    writeln!(std::io::stdout(), "\n{}", serde_json::to_string(&parsed).ok()?).ok()
}

impl Parser {
    const ALL: [Self; 8] = [
        Self::Html,
        Self::Pdf,
        Self::Office,
        Self::Epub,
        Self::Mail,
        Self::Notebook,
        Self::Latex,
        Self::Jats,
    ];

    /// Parses in a child process if isolation is on, and otherwise on a thread. It blocks.
    pub fn run(self, bytes: Vec<u8>) -> Result<Article, ReadError> {
        let child = PROGRAM
            .get()
            .and_then(|program| spawn_child(Command::new(program).env(PARSER_VARIABLE, format!("{self:?}"))));
        match child {
            Some(child) => parse_in_child(DEADLINE, child, bytes),
            None => parse_on_thread(DEADLINE, move || self.parse(bytes)),
        }
    }

    fn parse(self, bytes: Vec<u8>) -> Result<Article, ReadError> {
        let text = || String::from_utf8_lossy(&bytes);
        match self {
            Self::Html => html::main_text(&text(), &html::Styles::default()),
            Self::Pdf => pdf::parse(bytes).map_err(ReadError::Invalid),
            Self::Office => office::parse(bytes),
            Self::Epub => epub::parse(bytes),
            #[cfg(feature = "mail")]
            Self::Mail => super::mail::parse(&bytes),
            #[cfg(not(feature = "mail"))]
            Self::Mail => Err(super::invalid(super::NO_MAIL)),
            Self::Notebook => notebook::parse(&text()),
            Self::Latex => latex::parse(&text()),
            Self::Jats => jats::parse(&text()),
        }
    }
}

pub(crate) fn parser_crashed() -> ReadError {
    ReadError::Invalid("it crashed its parser".into())
}

fn spawn_child(command: &mut Command) -> Option<Child> {
    // The child gets its own process group, or Ctrl-C would record a valid file as having crashed its parser.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

fn parse_in_child(deadline: Duration, mut child: Child, bytes: Vec<u8>) -> Result<Article, ReadError> {
    let pipes = child.stdin.take().zip(child.stdout.take());
    let exchange = move || {
        let (mut input, output) = pipes?;
        input.write_all(&bytes).ok()?;
        drop(input);
        // The result is the last line, in case a parser printed something before it.
        serde_json::from_str(std::io::read_to_string(output).ok()?.lines().next_back()?).ok()
    };
    let parsed = parse_on_thread(deadline, move || exchange().unwrap_or_else(|| Err(parser_crashed())));
    let _ = (child.kill(), child.wait());
    parsed
}

fn parse_on_thread(
    deadline: Duration,
    parse: impl FnOnce() -> Result<Article, ReadError> + Send + 'static,
) -> Result<Article, ReadError> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("parser".into()).stack_size(STACK_BYTES);
    if let Err(error) = thread.spawn(move || drop(sender.send(parse()))) {
        return Err(ReadError::Transient(format!("no parser could start: {error}")));
    }
    let timed_out = ReadError::Transient(format!("its parser did not finish in {} s", deadline.as_secs()));
    match receiver.recv_timeout(deadline) {
        Ok(parsed) => parsed,
        Err(mpsc::RecvTimeoutError::Timeout) => Err(timed_out),
        Err(mpsc::RecvTimeoutError::Disconnected) => Err(parser_crashed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT_DEADLINE: Duration = Duration::from_millis(50);

    #[test]
    fn a_thread_that_panics_or_stalls_is_given_up() {
        assert_eq!(parse_on_thread(DEADLINE, || panic!("a parser's bug")).unwrap_err(), parser_crashed());
        let (_hold, never) = mpsc::channel::<Article>();
        let stalled = parse_on_thread(SHORT_DEADLINE, move || Ok(never.recv().unwrap_or_default()));
        assert!(matches!(stalled, Err(ReadError::Transient(cause)) if cause.contains("did not finish")));
    }

    #[cfg(unix)]
    #[test]
    fn a_process_that_dies_or_stalls_is_given_up() {
        let run = |deadline, script| {
            parse_in_child(
                deadline,
                spawn_child(Command::new("sh").args(["-c", script])).unwrap(),
                vec![0; 1 << 20],
            )
        };
        assert_eq!(run(DEADLINE, "kill -KILL $$").unwrap_err(), parser_crashed());
        let stalled = run(SHORT_DEADLINE, "exec sleep 1000");
        assert!(matches!(stalled, Err(ReadError::Transient(cause)) if cause.contains("did not finish")));
    }
}
