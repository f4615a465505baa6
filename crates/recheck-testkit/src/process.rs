//! Child processes that cannot outlive this process.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{wait_until, watchdog::Watchdog};

/// RabbitMQ starts in seconds on an idle host, but has taken two minutes on two saturated cores.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(5);
const COMMAND_TIMEOUT: Duration = Duration::from_mins(2);
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(30);

/// A child process in its own process group, with its output redirected to a log file. Dropping
/// the value kills the group.
pub struct Process {
    child: Child,
    log_path: PathBuf,
    kill_signal: Signal,
    _watchdog: Watchdog,
}

impl Process {
    /// Spawns `command`, and appends its standard output and standard error to `log_path`.
    pub fn spawn(command: &mut Command, log_path: &Path) -> Result<Self> {
        Self::spawn_with_kill_signal(command, log_path, Signal::SIGKILL)
    }

    /// Like [`Self::spawn`], but the group is killed with `kill_signal` instead of `SIGKILL`.
    pub(crate) fn spawn_with_kill_signal(
        command: &mut Command,
        log_path: &Path,
        kill_signal: Signal,
    ) -> Result<Self> {
        let log_file = File::options().create(true).append(true).open(log_path)?;
        command.stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file);
        let child = command.process_group(0).spawn().with_context(|| {
            let program = command.get_program().display();
            format!("failed to spawn {program}; check that it is installed and on PATH")
        })?;
        let signal_name = kill_signal.as_str().trim_start_matches("SIG");
        let script = format!("kill -s {signal_name} -- \"-$1\"");
        let watchdog = Watchdog::new(&script, child.id().to_string())?;
        Ok(Self { child, log_path: log_path.to_owned(), kill_signal, _watchdog: watchdog })
    }

    /// Returns the process id, which is also the process group id.
    pub fn get_id(&self) -> u32 {
        self.child.id()
    }

    /// Sends `signal` to the whole process group.
    pub fn send_signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.child.id().cast_signed()), signal).ok();
    }

    /// Returns the exit status, or `None` if the process is still running.
    pub fn get_exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits up to `timeout` for the process to exit, without sending it a signal.
    pub async fn wait_for_exit(&mut self, timeout: Duration) -> Result<ExitStatus> {
        let description = format!("process {} to exit", self.get_id());
        wait_until(&description, timeout, async || Ok(self.get_exit_status().is_some())).await?;
        Ok(self.child.wait()?)
    }

    /// Sends `SIGTERM`, and waits for the process to exit.
    pub async fn terminate(mut self) -> Result<ExitStatus> {
        self.send_signal(Signal::SIGTERM);
        self.wait_for_exit(TERMINATION_TIMEOUT).await
    }

    /// Returns the contents of the log file.
    pub fn read_output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// Polls until `is_ready` returns `true`. If the process exits first or the start-up timeout
    /// elapses, the error contains `name` and the process's output.
    pub async fn wait_until_ready(
        &mut self,
        name: &str,
        mut is_ready: impl AsyncFnMut() -> bool,
    ) -> Result<()> {
        let result = wait_until(name, STARTUP_TIMEOUT, async || match self.get_exit_status() {
            Some(status) => bail!("{name} exited during start-up with {status}"),
            None => Ok(is_ready().await),
        })
        .await;
        result.with_context(|| self.read_output())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.get_exit_status().is_none() {
            self.send_signal(self.kill_signal);
            self.child.wait().ok();
        }
    }
}

/// Runs `command` to completion. If its exit status is not zero, the error contains its output.
pub(crate) async fn run_to_completion(command: &mut Command, log_path: &Path) -> Result<()> {
    let mut process = Process::spawn(command, log_path)?;
    let status = process.wait_for_exit(COMMAND_TIMEOUT).await?;
    let program = command.get_program().display();
    ensure!(status.success(), "{program} failed with {status}:\n{}", process.read_output());
    Ok(())
}
