//! The data folder, which only its owner may read.

use std::io;
use std::path::{Path, PathBuf};

use corrobora_runtime::files::make_private;
use corrobora_runtime::journal;

use crate::Error;

pub(crate) const CONFIG_FILE: &str = "corrobora.toml";
/// This has a file for each trusted config file.
pub(crate) const TRUST_FOLDER: &str = "trusted";
/// Everything that is kept in the data folder besides the journal's files.
const ENTRIES: [&str; 7] = ["cache", "indexes", "experiments", "locks", "worlds", TRUST_FOLDER, CONFIG_FILE];
/// The folders that hold the text of questions and sources.
const PRIVATE_FOLDERS: [&str; 3] = ["cache", "indexes", "experiments"];

pub(crate) fn default() -> Result<PathBuf, Error> {
    let named = std::env::var_os("CORROBORA_HOME").filter(|folder| !folder.is_empty());
    let home = named.map(PathBuf::from).or_else(|| Some(dirs::data_local_dir()?.join("corrobora")));
    home.ok_or_else(|| Error::input("there is no folder to keep data in; set CORROBORA_HOME"))
}

/// Creates the folder and makes it private. A folder that also holds other things, such as `/tmp`, keeps its permissions, and
/// only Corrobora's folders in it are made private. This blocks.
pub(crate) fn prepare(home: &Path) -> Result<(), Error> {
    let create = || {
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
    create().map_err(|error| Error::failed(format!("cannot use the data folder {}: {error}", home.display())))
}
