//! A JSON Lines file that grows with each step, and is truncated to the checkpoint's step on resuming.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::output::{json_lines, write_error};

pub(super) struct StepLog {
    pub path: PathBuf,
    file: File,
}

#[derive(Deserialize)]
struct RowStep {
    step: usize,
}

/// Streams the rows, since weeks of them would not fit in memory. A line that does not parse is skipped.
pub(super) fn read_rows<T: DeserializeOwned>(path: &Path) -> io::Result<impl Iterator<Item = T> + use<T>> {
    let lines = BufReader::new(File::open(path)?).split(b'\n').map_while(Result::ok);
    Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
}

impl StepLog {
    /// Drops the rows after the first `steps`, since those steps will be made again.
    pub fn open(path: PathBuf, steps: usize) -> Result<Self, Error> {
        let open = || {
            let file = File::options().create(true).truncate(false).read(true).write(true).open(&path)?;
            let mut reader = BufReader::new(&file);
            let mut line = Vec::new();
            let mut kept_bytes = 0;
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                match serde_json::from_slice(&std::mem::take(&mut line)) {
                    Ok(RowStep { step }) if step > steps => break,
                    Ok(_) => kept_bytes = reader.stream_position()?,
                    Err(_) => {}
                }
            }
            file.set_len(kept_bytes).map(|()| file)
        };
        Ok(Self { file: open().map_err(write_error(&path))?, path })
    }

    pub fn append(&mut self, rows: &[impl Serialize]) -> Result<(), Error> {
        self.write_at(0, &json_lines(rows))
    }

    /// Adds an object's fields to the last row, in one write.
    pub fn extend_last_row(&mut self, fields: &impl Serialize) -> Result<(), Error> {
        self.write_at(-("}\n".len() as i64), &format!(",{}\n", &serde_json::json!(fields).to_string()[1..]))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(write_error(&self.path))
    }

    fn write_at(&mut self, from_end: i64, text: &str) -> Result<(), Error> {
        self.file.seek(SeekFrom::End(from_end)).map_err(write_error(&self.path))?;
        self.file.write_all(text.as_bytes()).map_err(write_error(&self.path))
    }
}
