//! Files that a crash never leaves half written, and that other accounts cannot read.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// The extension of a file that is still being written. No file of the user's would have it.
pub const PARTIAL: &str = "corrobora-partial";

/// A file that is already right is left alone, so that an index of it stays fresh.
pub fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if fs::metadata(path).is_ok_and(|old| old.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|old| old == bytes)
    {
        return Ok(());
    }
    let partial = path.with_added_extension(PARTIAL);
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut file = File::create(&partial)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    // Makes the new name last through a power cut, where the system can.
    let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
    Ok(())
}

/// Takes away the access of the group and of others, if the file or folder is there. On Windows the user's data folder is
/// private already.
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
