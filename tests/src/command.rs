//! Runs the `recheck` CLI. Every `arguments` string is split on spaces, with no quoting.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Action, AuditReport, BulkChange, ConsumerStatus, MessageBody, MessageLookup, ParkedList,
    TestSystem, wait_for_value,
};

const COMMAND_POLL_DELAY: Duration = Duration::from_millis(150);

/// The question that ends every confirmation prompt of the CLI.
const CONFIRMATION_PROMPT: &str = "Go ahead?";

/// The result of a command that has exited.
#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Parses `stdout` as JSON.
    pub fn parse_json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("failed to parse stdout as JSON: {error}: {self:?}"))
    }

    /// Returns whether a confirmation prompt was printed to the terminal.
    pub fn has_confirmation_prompt(&self) -> bool {
        self.stdout.contains(CONFIRMATION_PROMPT)
    }
}

/// The exit code and parsed output of a command that ran with `--json`.
#[derive(Debug)]
pub struct JsonOutput<T> {
    pub exit_code: i32,
    pub body: T,
}

impl TestSystem {
    /// Builds a `recheck` command with this system's environment and working directory. If the
    /// first argument is `application`, the test application runs instead.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let (program, arguments) = match arguments {
            ["application", remaining @ ..] => ("application", remaining),
            _ => ("recheck-under-test", arguments),
        };
        // Cargo puts test executables in a subdirectory of the directory that contains the binaries.
        let current_executable = std::env::current_exe().unwrap();
        let program_path = current_executable
            .ancestors()
            .map(|directory| directory.join(program))
            .find(|path| path.is_file())
            .unwrap_or_else(|| panic!("no {program} binary above {current_executable:?}"));
        let mut command = Command::new(program_path);
        command.args(arguments).envs(&self.env).current_dir(self.working_directory.get_path());
        command
    }

    pub async fn run_command(&self, arguments: &str) -> CommandOutput {
        let mut command = self.build_command(&split_arguments(arguments));
        command.env("PORT", "0");
        let output =
            tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
        CommandOutput {
            exit_code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Runs a command on a pseudo-terminal, and enters `input_line` at its confirmation prompt.
    /// The result's `stdout` contains both output streams.
    pub async fn run_on_terminal(&self, arguments: &str, input_line: &str) -> CommandOutput {
        let command_line =
            format!("{} {arguments}", self.build_command(&[]).get_program().display());
        let mut child = tokio::process::Command::new("script")
            .args(["--quiet", "--return", "--command", &command_line, "/dev/null"])
            .envs(&self.env)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .current_dir(self.working_directory.get_path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let mut stdout = child.stdout.take().unwrap();
        let mut output = Vec::new();
        let mut is_input_sent = false;
        while stdout.read_buf(&mut output).await.unwrap() > 0 {
            if !is_input_sent && String::from_utf8_lossy(&output).contains(CONFIRMATION_PROMPT) {
                stdin.write_all(format!("{input_line}\r").as_bytes()).await.unwrap();
                is_input_sent = true;
            }
        }
        CommandOutput {
            exit_code: child.wait().await.unwrap().code(),
            stdout: String::from_utf8_lossy(&output).into(),
            stderr: String::new(),
        }
    }

    /// Runs a command, asserts that its exit code is 0, and returns its stdout.
    pub async fn run_successful_command(&self, arguments: &str) -> String {
        let output = self.run_command(arguments).await;
        assert_eq!(output.exit_code, Some(0), "recheck {arguments}: {output:?}");
        output.stdout
    }

    /// Asserts that a command exits with `exit_code`, and that apart from JSON log lines its stderr
    /// is a single line that contains `expected_fragment`.
    pub async fn assert_command_fails(
        &self,
        arguments: &str,
        exit_code: i32,
        expected_fragment: &str,
    ) {
        let output = self.run_command(arguments).await;
        assert_eq!(output.exit_code, Some(exit_code), "recheck {arguments}: {output:?}");
        let error_lines: Vec<_> =
            output.stderr.lines().filter(|line| !line.starts_with('{')).collect();
        assert_eq!(error_lines.len(), 1, "recheck {arguments}: {output:?}");
        assert!(
            error_lines[0].contains(expected_fragment),
            "recheck {arguments}: expected {expected_fragment:?}: {output:?}"
        );
    }

    /// Runs a command with `--json`, asserts that its exit code is 0, and parses its output.
    pub async fn run_json_command<T: DeserializeOwned>(&self, arguments: &str) -> T {
        let output = self.run_command(&format!("{arguments} --json")).await;
        assert_eq!(output.exit_code, Some(0), "recheck {arguments}: {output:?}");
        output.parse_json()
    }

    /// Like [`Self::run_json_command`], for commands that report a finding with exit code 1.
    pub async fn run_json_check<T: DeserializeOwned>(&self, arguments: &str) -> JsonOutput<T> {
        let output = self.run_command(&format!("{arguments} --json")).await;
        JsonOutput { exit_code: output.exit_code.unwrap(), body: output.parse_json() }
    }

    /// Reruns a command until its output satisfies `predicate`, and returns that output. It polls
    /// less often than [`crate::wait_until`], because each poll spawns a process.
    pub async fn wait_for_command(
        &self,
        arguments: &str,
        description: &str,
        predicate: impl Fn(&CommandOutput) -> bool,
    ) -> CommandOutput {
        wait_for_value(&format!("{description} from recheck {arguments}"), async || {
            let output = self.run_command(arguments).await;
            if predicate(&output) {
                return Some(output);
            }
            tokio::time::sleep(COMMAND_POLL_DELAY).await;
            None
        })
        .await
    }

    /// Reruns a command until its stdout contains `fragment`. Every run must exit with code 0.
    pub async fn wait_for_stdout(&self, arguments: &str, fragment: &str) {
        self.wait_for_command(arguments, &format!("{fragment:?}"), |output| {
            assert_eq!(output.exit_code, Some(0), "recheck {arguments}: {output:?}");
            output.stdout.contains(fragment)
        })
        .await;
    }

    pub async fn run_setup(&self) {
        self.run_successful_command("setup").await;
    }

    /// Runs `recheck show` for a topic and an id or key, such as `orders 1`.
    pub async fn show_message(&self, topic_and_id: &str) -> MessageLookup {
        self.run_json_command(&format!("show {topic_and_id}")).await
    }

    /// Runs `recheck show --body`.
    pub async fn show_body(&self, topic_and_id: &str) -> MessageBody {
        self.run_json_command(&format!("show {topic_and_id} --body")).await
    }

    /// Runs `recheck show`, and returns the message's status at `consumer`.
    pub async fn get_delivery_status(&self, topic_and_id: &str, consumer: &str) -> ConsumerStatus {
        self.show_message(topic_and_id).await.consumers[consumer].clone()
    }

    /// Runs `recheck parked list` with `filter_flags`, which may be empty.
    pub async fn list_parked(&self, filter_flags: &str) -> ParkedList {
        self.run_json_command(&format!("parked list {filter_flags}")).await
    }

    /// Runs `recheck actions`, which lists the newest action first.
    pub async fn list_actions(&self) -> Vec<Action> {
        self.run_json_command("actions").await
    }

    /// Runs `recheck audit`, and asserts that it exits with code 0.
    pub async fn run_audit(&self, arguments: &str) -> AuditReport {
        self.run_json_command(&format!("audit {arguments}")).await
    }

    /// Runs a replay, discard, rewind, backfill or retire command.
    pub async fn run_bulk_change(&self, arguments: &str) -> BulkChange {
        self.run_json_command(arguments).await
    }
}

pub(crate) fn split_arguments(arguments: &str) -> Vec<&str> {
    arguments.split(' ').filter(|argument| !argument.is_empty()).collect()
}
