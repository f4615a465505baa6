//! Drives headless Chromium through WebDriver.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use fantoccini::{Client, ClientBuilder, Locator, elements::Element, key::Key, wd::Capabilities};
use hyper_util::client::legacy::connect::HttpConnector;
use recheck_testkit::{Process, TempDirectory, allocate_port};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{TestSystem, get_http_client, wait_until};

const CHROMIUM_ARGUMENTS: [&str; 7] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-proxy-server",
    // Every DNS lookup fails, so the browser can connect to loopback only.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A value of the `prefers-color-scheme` media feature.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ColorScheme {
    Light,
    Dark,
}

/// An entry of the browser's console log.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct ConsoleEntry {
    pub source: Option<String>,
    pub message: String,
}

#[derive(Deserialize)]
struct WebDriverResponse<T> {
    value: T,
}

/// A browser session. The browser and its driver are killed when this is dropped.
pub struct Browser {
    client: Client,
    dashboard_url: String,
    session_url: String,
    _driver: Process,
    _home_directory: TempDirectory,
}

impl TestSystem {
    /// Starts a browser, and opens the dashboard in it.
    pub async fn open_browser(&self) -> Browser {
        let port = allocate_port();
        let driver_url = format!("http://127.0.0.1:{port}");
        let home_directory = TempDirectory::new().unwrap();
        let mut driver =
            spawn_chromedriver(port, home_directory.get_path(), &self.get_path("chromedriver.log"));
        let is_ready =
            async || get_http_client().get(format!("{driver_url}/status")).send().await.is_ok();
        driver.wait_until_ready("chromedriver", is_ready).await.unwrap();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(build_capabilities())
            .connect(&driver_url)
            .await
            .unwrap();
        let session_id = client.session_id().await.unwrap().unwrap();
        let browser = Browser {
            client,
            dashboard_url: self.env["CALLBACK_URL"].clone(),
            session_url: format!("{driver_url}/session/{session_id}"),
            _driver: driver,
            _home_directory: home_directory,
        };
        browser.emulate_device(1280, ColorScheme::Light).await;
        browser.open_page("/").await;
        browser
    }
}

impl Browser {
    /// Navigates to `path` on the dashboard.
    pub async fn open_page(&self, path: &str) {
        self.goto(&format!("{}{path}", self.dashboard_url)).await.unwrap();
    }

    /// Submits the sign-in form with the user name `ada` and `token`.
    pub async fn sign_in(&self, token: &str) {
        self.wait_for_element("[name=name]").await.send_keys("ada").await.unwrap();
        let token_input = self.wait_for_element("[name=token]").await;
        token_input.send_keys(&format!("{token}{}", Key::Enter)).await.unwrap();
    }

    pub async fn wait_for_element(&self, css_selector: &str) -> Element {
        self.wait().for_element(Locator::Css(css_selector)).await.unwrap()
    }

    /// Sends `keys` to the focused element.
    pub async fn press_keys(&self, keys: &str) {
        self.active_element().await.unwrap().send_keys(keys).await.unwrap();
    }

    /// Focuses the first link or button whose text is `label`, and presses Enter. It retries,
    /// because an automatic refresh can replace the element between the two steps.
    pub async fn activate_control(&self, label: &str) {
        let xpath = format!("//*[self::a or self::button][normalize-space() = '{label}']");
        let try_activate =
            async || self.find(Locator::XPath(&xpath)).await?.send_keys(&Key::Enter).await;
        wait_until(&format!("the control {label:?}"), async || try_activate().await.is_ok()).await;
    }

    /// Evaluates a JavaScript `expression`. Returns `None` if it fails, as it can during a
    /// navigation, or if its value is not a `T`.
    pub async fn evaluate_script<T: DeserializeOwned>(&self, expression: &str) -> Option<T> {
        let value = self.execute(&format!("return {expression}"), Vec::new()).await.ok()?;
        serde_json::from_value(value).ok()
    }

    /// Returns the number of elements that match `css_selector`.
    pub async fn count_elements(&self, css_selector: &str) -> usize {
        let expression = format!("document.querySelectorAll({css_selector:?}).length");
        self.evaluate_script(&expression).await.unwrap()
    }

    pub async fn get_page_text(&self) -> String {
        self.evaluate_script("document.body.innerText").await.unwrap_or_default()
    }

    pub async fn wait_for_text(&self, expected: &str) {
        wait_until(&format!("the page to contain {expected:?}"), async || {
            self.get_page_text().await.contains(expected)
        })
        .await;
    }

    /// Sets the viewport's `width` in CSS pixels, and the preferred `color_scheme`.
    pub async fn emulate_device(&self, width: u32, color_scheme: ColorScheme) {
        let metrics =
            json!({"width": width, "height": 860, "deviceScaleFactor": 1.5, "mobile": width < 700});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": color_scheme}]});
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", metrics).await;
        self.send_devtools_command("Emulation.setEmulatedMedia", media).await;
    }

    /// Returns the script errors and Content Security Policy violations, without network errors.
    pub async fn get_console_errors(&self) -> Vec<ConsoleEntry> {
        let mut entries: Vec<ConsoleEntry> =
            self.send_session_request("se/log", json!({"type": "browser"})).await;
        entries.retain(|entry| entry.source.as_deref() != Some("network"));
        entries
    }

    /// Saves `{name}.png` in the directory that the `SCREENSHOTS` variable names, if it is set.
    pub async fn save_screenshot(&self, name: &str) {
        if let Some(output_directory) = std::env::var_os("SCREENSHOTS") {
            let path = PathBuf::from(output_directory).join(format!("{name}.png"));
            std::fs::write(path, self.screenshot().await.unwrap()).unwrap();
        }
    }

    async fn send_devtools_command(&self, command: &str, parameters: Value) {
        let body = json!({"cmd": command, "params": parameters});
        self.send_session_request::<Value>("goog/cdp/execute", body).await;
    }

    async fn send_session_request<T: DeserializeOwned>(&self, path: &str, body: Value) -> T {
        let url = format!("{}/{path}", self.session_url);
        let response = get_http_client().post(url).json(&body).send().await.unwrap();
        response.error_for_status().unwrap().json::<WebDriverResponse<T>>().await.unwrap().value
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn spawn_chromedriver(port: u16, home_directory: &Path, log_path: &Path) -> Process {
    let mut command = Command::new("chromedriver");
    command.arg(format!("--port={port}")).env("TMPDIR", home_directory).env("HOME", home_directory);
    Process::spawn(&mut command, log_path).unwrap()
}

fn build_capabilities() -> Capabilities {
    let search_path = std::env::var_os("PATH").unwrap();
    let chromium_path = std::env::split_paths(&search_path)
        .map(|directory| directory.join("chromium"))
        .find(|path| path.is_file())
        .expect("chromium is not on PATH; run scripts/browser");
    let capabilities = json!({
        "goog:chromeOptions": {"binary": chromium_path, "args": CHROMIUM_ARGUMENTS},
        "goog:loggingPrefs": {"browser": "SEVERE"},
    });
    serde_json::from_value(capabilities).unwrap()
}
