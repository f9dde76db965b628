//! Reads scanned pages with Tesseract. Pictures and files reach it, and Poppler, only through standard input.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::direction::is_mostly_right_to_left;
use super::file::File;
use super::fonts::clean_text;
use super::geometry::{Rect, median};
use super::lines::Line;
use super::page::{Page, Unread};
use super::picture::{self, LONG_SIDE};
use crate::documents::MAX_BYTES;
use crate::words::is_unspaced_script;

/// Names Tesseract's languages, as in `eng+deu`.
pub(super) const LANGUAGES_VARIABLE: &str = "CORROBORA_OCR_LANGUAGES";
/// No page is read later than this after the parser's start, so that it ends before it is given up.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(50);
const MAX_PAGES_AT_ONCE: usize = 8;
/// Below this mean confidence, from 0 to 100, the words are noise from a photograph or from another script.
const MIN_CONFIDENCE: f32 = 60.0;
/// Pixels are scaled to about the size of points.
const POINTS_PER_PIXEL: f32 = 800.0 / LONG_SIDE;

/// Why a page was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Failure {
    NoTesseract,
    NoPoppler,
    OutOfTime,
    Failed,
    Illegible,
}

impl Failure {
    pub fn advice(self) -> String {
        match self {
            Self::NoTesseract => "install Tesseract for OCR".into(),
            Self::NoPoppler => "install Poppler's pdftoppm for OCR".into(),
            Self::OutOfTime => format!("OCR stopped after {} s, so split the file", TIME_LIMIT.as_secs()),
            Self::Failed => format!("OCR failed, so check Tesseract and {LANGUAGES_VARIABLE}"),
            Self::Illegible => format!("OCR found nothing legible; {LANGUAGES_VARIABLE} sets its languages"),
        }
    }
}

/// Reads the pages that are unread, and returns why some still are, by their index.
pub(super) fn read(
    file: &File,
    pages: &mut [Page],
    program: &str,
    deadline: Instant,
) -> BTreeMap<usize, Failure> {
    let unread = Vec::from_iter((0..pages.len()).filter(|&index| pages[index].unread.is_some()));
    let is_missing =
        || run(Command::new(program).arg("--version"), &[], deadline) == Err(ErrorKind::NotFound);
    if unread.is_empty() || is_missing() {
        return unread.into_iter().map(|index| (index, Failure::NoTesseract)).collect();
    }
    let mut failures = BTreeMap::new();
    let bytes = &file.document.source_bytes[..];
    for batch in unread.chunks(thread::available_parallelism().map_or(1, usize::from).min(MAX_PAGES_AT_ONCE))
    {
        if Instant::now() >= deadline {
            failures.extend(batch.iter().map(|&index| (index, Failure::OutOfTime)));
            continue;
        }
        let results = thread::scope(|scope| {
            let start = |&index: &usize| {
                let painted = match &pages[index].unread {
                    Some(Unread::Scan { bounds, images }) if Instant::now() < deadline => {
                        picture::paint(file, index, *bounds, images)
                    }
                    _ => None,
                };
                scope.spawn(move || {
                    recognise(program, &painted.map_or_else(|| render(bytes, index, deadline), Ok)?, deadline)
                })
            };
            let threads = Vec::from_iter(batch.iter().map(start));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap_or(Err(Failure::Failed))))
        });
        for (&index, result) in batch.iter().zip(results) {
            match result {
                Ok((bounds, runs)) => pages[index].set_recognised(bounds, runs),
                Err(failure) => drop(failures.insert(index, failure)),
            }
        }
    }
    failures
}

fn render(file: &[u8], index: usize, deadline: Instant) -> Result<Vec<u8>, Failure> {
    let (page, size) = ((index + 1).to_string(), LONG_SIDE.to_string());
    let arguments = ["-f", &page, "-l", &page, "-gray", "-cropbox", "-scale-to", &size, "-"];
    run(Command::new("pdftoppm").args(arguments), file, deadline)
        .map_err(|error| failure(error, Failure::NoPoppler))
}

fn recognise(program: &str, picture: &[u8], deadline: Instant) -> Result<(Rect, Vec<Line>), Failure> {
    // Tesseract takes input that is no picture for a list of files to read.
    if !picture.starts_with(b"P5") {
        return Err(Failure::Failed);
    }
    let mut command = Command::new(program);
    command.args(["stdin", "stdout", "--dpi", "300"]).env("OMP_THREAD_LIMIT", "1");
    if let Some(languages) = std::env::var_os(LANGUAGES_VARIABLE).filter(|languages| !languages.is_empty()) {
        command.arg("-l").arg(languages);
    }
    let table = run(command.args(["-c", "tessedit_create_tsv=1"]), picture, deadline);
    runs(&String::from_utf8_lossy(&table.map_err(|error| failure(error, Failure::NoTesseract))?))
}

fn failure(error: ErrorKind, missing: Failure) -> Failure {
    match error {
        ErrorKind::NotFound => missing,
        ErrorKind::TimedOut => Failure::OutOfTime,
        _ => Failure::Failed,
    }
}

/// Returns a program's output, and ends the program at the deadline.
fn run(command: &mut Command, input: &[u8], deadline: Instant) -> Result<Vec<u8>, ErrorKind> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| error.kind())?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::Other)?;
    let (sender, receiver) = mpsc::channel();
    let input = input.to_vec();
    thread::spawn(move || stdin.write_all(&input));
    thread::spawn(move || {
        let mut output = Vec::new();
        sender.send(stdout.take(MAX_BYTES).read_to_end(&mut output).map(|_| output))
    });
    let output = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    if output.is_err() {
        let _ = child.kill();
    }
    let succeeded = child.wait().is_ok_and(|status| status.success());
    output.map_err(|_| ErrorKind::TimedOut)?.ok().filter(|_| succeeded).ok_or(ErrorKind::Other)
}

/// Makes runs of Tesseract's table, which has a row for the page, and for each block, paragraph, line and word.
fn runs(table: &str) -> Result<(Rect, Vec<Line>), Failure> {
    let mut bounds = Rect::default();
    let mut lines = Vec::<Vec<(Rect, String)>>::new();
    let mut confidences = Vec::new();
    for row in table.lines() {
        let fields = Vec::from_iter(row.split('\t'));
        let numbers = Vec::from_iter(fields.iter().take(11).filter_map(|field| field.parse::<f32>().ok()));
        let [level, _, _, _, _, _, left, top, width, height, confidence] = numbers[..] else { continue };
        let corners = [(left, -top), (left + width, -top - height)];
        let area = Rect::around(corners.map(|(x, y)| (x * POINTS_PER_PIXEL, y * POINTS_PER_PIXEL)));
        let word = clean_text(fields.get(11).unwrap_or(&"").trim());
        match (level as u8, lines.last_mut()) {
            (1, _) => bounds = area,
            (4, _) => lines.push(Vec::new()),
            // A lone bar is the rule of a table.
            (5, Some(line)) if !word.is_empty() && word != "|" => {
                confidences.push(confidence);
                line.push((area, word));
            }
            _ => {}
        }
    }
    if confidences.is_empty() || confidences.iter().sum::<f32>() < MIN_CONFIDENCE * confidences.len() as f32 {
        return Err(Failure::Illegible);
    }
    let is_mirrored = is_mostly_right_to_left(lines.iter().flatten().map(|(_, word)| &**word));
    let tallest = |line: &Vec<(Rect, String)>| line.iter().map(|(area, _)| area.height()).fold(1.0, f32::max);
    let usual = median(lines.iter().map(tallest)).unwrap_or(10.0);
    let mut runs = Vec::<Line>::new();
    for line in &lines {
        // The height of a line depends on its letters, so only a large difference is one of type.
        let size = 1.1 * if (0.6..1.4).contains(&(tallest(line) / usual)) { usual } else { tallest(line) };
        let baseline = median(line.iter().map(|(area, _)| -area.bottom)).map_or(0.0, |depth| -depth);
        let first = runs.len();
        for (area, text) in line {
            let (left, right) = if is_mirrored { (-area.right, -area.left) } else { (area.left, area.right) };
            let word = Line {
                text: text.clone(),
                left,
                right,
                baseline,
                size,
                order: runs.len(),
                ..Line::default()
            };
            match runs[first..].last_mut().filter(|run| left - run.right < size) {
                Some(run)
                    if run.text.ends_with(is_unspaced_script) && text.starts_with(is_unspaced_script) =>
                {
                    run.append("", &word);
                }
                Some(run) => run.append(" ", &word),
                None => runs.push(word),
            }
        }
    }
    Ok((bounds, runs))
}
