//! Temporary directories that cannot outlive this process.

use std::{
    fs::Permissions,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tempfile::TempDir;

use crate::watchdog::Watchdog;

/// A temporary directory that is deleted on drop, or one second after this process exits.
pub struct TempDirectory {
    directory: TempDir,
    _watchdog: Watchdog,
}

impl TempDirectory {
    /// Creates an empty directory with mode 0700.
    pub fn new() -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("recheck-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        // The delay lets a server that writes to the directory exit before the deletion.
        let watchdog = Watchdog::new("sleep 1; rm -rf -- \"$1\"", directory.path())?;
        Ok(Self { directory, _watchdog: watchdog })
    }

    /// Returns the directory's absolute path.
    pub fn get_path(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the path of `file_name` in this directory, like [`Path::join`].
    pub fn join(&self, file_name: &str) -> PathBuf {
        self.get_path().join(file_name)
    }
}

impl Deref for TempDirectory {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.get_path()
    }
}
