//! Reads the rows of a Parquet file as JSON objects.

use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

/// The most that a file's rows may take once they are unpacked.
const MAX_UNPACKED_BYTES: i64 = 2 << 30;
/// Repeated values take almost no room in a file, so its rows are limited too.
const MAX_ROWS: i64 = 5_000_000;

pub(super) fn read<T>(path: &Path, parse: impl Fn(Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let damaged = |error| format!("it cannot be read as Parquet: {error}");
    let reader = SerializedFileReader::try_from(path).map_err(damaged)?;
    let groups = reader.metadata().row_groups();
    let bytes = groups.iter().map(|group| group.total_byte_size()).fold(0, i64::saturating_add);
    let count = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    if bytes > MAX_UNPACKED_BYTES || count > MAX_ROWS {
        return Err(format!(
            "it unpacks to more than {} GB or {MAX_ROWS} rows; split it",
            MAX_UNPACKED_BYTES >> 30
        ));
    }
    let read = || {
        let mut rows = Vec::new();
        for (row, number) in reader.get_row_iter(None).map_err(damaged)?.zip(1..) {
            rows.push(
                parse(row.map_err(damaged)?.to_json_value())
                    .map_err(|problem| format!("row {number}: {problem}"))?,
            );
        }
        Ok(rows)
    };
    // The library panics on some damaged files.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err("it is damaged".into()))
}
