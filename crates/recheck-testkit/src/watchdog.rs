//! Clean-up that also runs when this process is killed.

use std::{
    ffi::OsStr,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// A shell that runs a script after this process exits, even through `SIGKILL`. The shell blocks
/// on its standard input, which the kernel closes at that exit. Dropping the value cancels it.
pub(crate) struct Watchdog {
    shell: Child,
}

impl Watchdog {
    /// Spawns the shell. `script` receives `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("read _; {script}"), "watchdog"]).arg(argument);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let shell = command.spawn().context("failed to spawn sh as a watchdog process")?;
        Ok(Self { shell })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.shell.kill().ok();
        self.shell.wait().ok();
    }
}
