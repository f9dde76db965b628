//! Atomic file writes and private file permissions.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// The extension of a file that is still being written. No user's file would have it.
pub const PARTIAL_EXTENSION: &str = "corrobora-partial";

/// Replaces a file atomically and durably. An identical file is left alone, so that an index of it stays fresh.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if fs::metadata(path).is_ok_and(|old| old.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|old| old == bytes)
    {
        return Ok(());
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(std::io::ErrorKind::InvalidInput.into());
    };
    fs::create_dir_all(folder)?;
    // The name is fixed, so the next write replaces what a crash left. `File::create` gives ordinary permissions.
    let mut file = tempfile::Builder::new()
        .prefix(&Path::new(name).with_added_extension(PARTIAL_EXTENSION))
        .rand_bytes(0)
        .make_in(folder, |partial| File::create(partial))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    // Syncing the folder makes the rename survive a power cut, on systems that allow it.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Removes access for the group and others, if the path exists. On Windows the user's data folder is already
/// private.
pub fn make_private(path: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    if let Ok(metadata) = fs::metadata(path) {
        use std::os::unix::fs::PermissionsExt;
        let mode = metadata.permissions().mode();
        if mode & 0o077 != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_a_leftover_partial_file_and_has_ordinary_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.json");
        fs::write(&path, "old").unwrap();
        let permissions = fs::metadata(&path).unwrap().permissions();
        fs::write(path.with_added_extension(PARTIAL_EXTENSION), "left by a crash").unwrap();
        write_atomic(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions(), permissions);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
