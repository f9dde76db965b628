//! TensorBoard's event files: protocol buffers in TFRecord frames.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crc::{CRC_32_ISCSI, Crc};
use serde_json::Value;

// Each of these bytes holds a protobuf field's number and its wire type.
const WALL_TIME: u8 = 1 << 3 | 1;
const STEP: u8 = 2 << 3;
const FILE_VERSION: u8 = 3 << 3 | 2;
const SUMMARY: u8 = 5 << 3 | 2;
const SESSION_LOG: u8 = 7 << 3 | 2;
const STATUS: u8 = 1 << 3;
const VALUE: u8 = 1 << 3 | 2;
const TAG: u8 = 1 << 3 | 2;
const SIMPLE_VALUE: u8 = 2 << 3 | 5;

const STATUS_START: u8 = 1;
const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".corrobora";

/// Starts a new file in `folder`, and empties the earlier ones. A running TensorBoard reads on from where it was in a
/// file, so it would misread one that was written again, and its Python loader waits for ever on one that was removed.
/// TensorBoard reads files in the order of their names.
pub(super) fn create(folder: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let digits = name.strip_prefix(PREFIX).and_then(|it| it.strip_suffix(SUFFIX));
        if let Some(earlier) = digits.and_then(|it| it.parse::<u64>().ok()) {
            number = number.max(earlier.saturating_add(1));
            File::create(path)?;
        }
    }
    let path = folder.join(format!("{PREFIX}{number:010}{SUFFIX}"));
    let mut file = File::create(&path)?;
    file.write_all(&preamble())?;
    Ok((path, file))
}

/// A session start at step 0 makes TensorBoard forget what it has read of earlier files.
fn preamble() -> Vec<u8> {
    let session = bytes_field(SESSION_LOG, &[STATUS, STATUS_START]);
    [record(&bytes_field(FILE_VERSION, b"brain.Event:2")), record(&session)].concat()
}

/// Encodes each number of a row as a scalar with the tag `STAGE/NAME`.
pub(super) fn event(row: &Value) -> Vec<u8> {
    let scalar = |(name, value): (&String, &Value)| {
        let number = (value.as_f64().filter(|_| name != "step")? as f32).to_le_bytes();
        let tag = bytes_field(TAG, format!("{}/{name}", row["stage"].as_str()?).as_bytes());
        Some(bytes_field(VALUE, &[&tag[..], &[SIMPLE_VALUE], &number].concat()))
    };
    let summary: Vec<u8> = row.as_object().into_iter().flatten().filter_map(scalar).flatten().collect();
    record(&[vec![STEP], varint(row["step"].as_u64().unwrap_or(0)), bytes_field(SUMMARY, &summary)].concat())
}

fn record(fields: &[u8]) -> Vec<u8> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64().to_le_bytes();
    let event = [&[WALL_TIME], &now[..], fields].concat();
    let length = (event.len() as u64).to_le_bytes();
    [&length[..], &masked_checksum(&length), &event, &masked_checksum(&event)].concat()
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    const CASTAGNOLI: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    CASTAGNOLI.checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn bytes_field(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&[field], &varint(bytes.len() as u64)[..], bytes].concat()
}

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_start_has_a_file_whose_name_comes_after_the_last_and_the_users_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let [released, others] =
            ["0.corrobora", "1.elsewhere"].map(|end| folder.path().join(format!("{PREFIX}{end}")));
        for path in [&released, &others] {
            fs::write(path, "events").unwrap();
        }
        let [first, second] = [(); 2].map(|()| create(folder.path()).unwrap().0);
        assert!(released < first && first < second);
        assert_eq!(
            [&released, &first, &second, &others].map(|path| path.metadata().unwrap().len() > 0),
            [false, false, true, true]
        );
        assert!(fs::read(second).unwrap().windows(4).any(|bytes| bytes == b"\x3a\x02\x08\x01"));
    }

    #[test]
    fn a_record_has_the_frame_and_the_fields_that_tensorboard_reads() {
        let preamble = preamble();
        assert_eq!(preamble[..12], [24, 0, 0, 0, 0, 0, 0, 0, 0xa3, 0x7f, 0x4b, 0x22]);
        let event = event(&serde_json::json!({"step": 300, "stage": "a", "loss": 1.0}));
        assert_eq!(
            &event[21..event.len() - 4],
            b"\x10\xac\x02\x2a\x0f\x0a\x0d\x0a\x06a/loss\x15\x00\x00\x80\x3f"
        );
    }
}
