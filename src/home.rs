//! The data folder, which only its owner may read.

use std::io;
use std::path::Path;

use corrobora_runtime::files::make_private;
use corrobora_runtime::journal;

use crate::Error;
use crate::settings::TRUST_FOLDER;

/// All that is kept there beside the journal's files.
const ENTRIES: [&str; 7] =
    ["cache", "indexes", "experiments", "locks", "worlds", TRUST_FOLDER, "corrobora.toml"];
/// Those that hold the text of questions and sources.
const PRIVATE_FOLDERS: [&str; 3] = ["cache", "indexes", "experiments"];

/// Creates the folder if need be. One that also holds other things, such as `/tmp`, keeps its own permissions, and only
/// Corrobora's folders in it are closed. It blocks.
pub(crate) fn prepare(home: &Path) -> Result<(), Error> {
    let close = || {
        std::fs::create_dir_all(home)?;
        let is_ours = |name: &str| ENTRIES.contains(&name) || name.starts_with(journal::FILE_NAME);
        let mut entries = std::fs::read_dir(home)?.flatten();
        // A mounted volume may be writable and yet belong to another account.
        if entries.all(|entry| is_ours(&entry.file_name().to_string_lossy())) && make_private(home).is_ok() {
            return Ok(());
        }
        for folder in PRIVATE_FOLDERS.map(|name| home.join(name)) {
            std::fs::create_dir_all(&folder)?;
            make_private(&folder)?;
        }
        io::Result::Ok(())
    };
    close().map_err(|error| Error::failed(format!("cannot use the data folder {}: {error}", home.display())))
}
