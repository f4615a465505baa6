//! The dashboard, in a real browser. With `SCREENSHOTS=DIRECTORY`, the keyboard test saves a
//! screenshot of each page.

use std::{fs, time::Duration};

use fantoccini::key::Key;
use recheck_testkit::{Process, Signal};
use recheck_tests::*;
use reqwest::{Client, RequestBuilder, Response, redirect::Policy};

use crate::BILLING;

const HTML_INJECTION: &str = r#"<img src=x onerror="document.title='run'"></pre>&amp;"#;
const READ_TOKEN: &str = "read-token";
const PHONE_WIDTH: u32 = 390;
const DESKTOP_WIDTH: u32 = 1280;

/// A running system with three pairs, in which `billing` rejects the SKU `gift-card`.
struct DashboardFixture {
    callback: Service,
    _other_services: [Service; 3],
    system: TestSystem,
}

async fn start_fixture() -> DashboardFixture {
    let mut system = TestSystem::new().await;
    system.add_outbox_topic("payments");
    system.add_sql_sink("orders", "shipping");
    system.merge_config(&format!("callback.read_token = '{READ_TOKEN}'"));
    let add_constraint = "ALTER TABLE effects ADD CONSTRAINT known_sku \
        CHECK (consumer <> 'billing' OR body NOT LIKE '%gift-card%')";
    execute_sql(&system.billing_pool, add_constraint).await;
    let [producer, billing, callback] = system.start_all_services().await;
    let shipping = system.start_service("consumer shipping").await;
    DashboardFixture { callback, _other_services: [producer, billing, shipping], system }
}

/// Produces data for the charts. For screenshots it runs longer, and includes message loss.
async fn generate_traffic(system: &TestSystem) {
    let duration_seconds = if std::env::var_os("SCREENSHOTS").is_some() { 60 } else { 2 };
    let insert_payments = "INSERT INTO recheck_outbox (topic, id, payload) \
        SELECT 'payments', gen_random_uuid(), '' FROM generate_series(1, 12)";
    for tick in 0..5 * duration_seconds {
        let order_count = 40.0 + 22.0 * (f64::from(tick) / 25.0).sin();
        system.insert_orders(order_count as i64).await;
        execute_sql(&system.shop_pool, insert_payments).await;
        if tick % 110 == 70 {
            system.delete_queue("work.orders.shipping").await;
            system.insert_orders(300).await;
        }
        sleep_seconds(0.2).await;
    }
}

/// Asserts that the current page fits a phone's width and follows `prefers-color-scheme`.
async fn assert_responsive_layout(browser: &Browser, page_name: &str) {
    let get_background_color = async || {
        browser.evaluate_script::<String>("getComputedStyle(document.body).backgroundColor").await
    };
    browser.emulate_device(PHONE_WIDTH, ColorScheme::Dark).await;
    let page_width = browser.evaluate_script("document.documentElement.scrollWidth").await;
    assert_eq!(page_width, Some(PHONE_WIDTH), "{page_name}");
    let dark_background = get_background_color().await;
    browser.save_screenshot(&format!("{page_name}-phone")).await;
    browser.emulate_device(DESKTOP_WIDTH, ColorScheme::Light).await;
    assert_ne!(get_background_color().await, dark_background, "{page_name}");
    browser.save_screenshot(page_name).await;
}

#[tokio::test]
async fn status_search_audit_and_replay_work_with_only_a_keyboard() {
    let fixture = start_fixture().await;
    let system = &fixture.system;
    let browser = system.open_browser().await;
    browser.save_screenshot("sign-in").await;
    browser.sign_in("invalid-token").await;
    browser.wait_for_text("not one of this service's tokens").await;
    browser.sign_in(CALLBACK_TOKEN).await;
    browser.wait_for_text("Every pair is healthy").await;
    let insert_gift_cards =
        "INSERT INTO orders SELECT n, 'gift-card' FROM generate_series(904700, 904759) n";
    execute_sql(&system.shop_pool, insert_gift_cards).await;
    generate_traffic(system).await;
    browser.wait_for_text("orders/billing has 60 messages parked").await;
    assert_eq!(browser.count_elements("svg polyline").await, 4);
    assert_responsive_layout(&browser, "overview").await;

    search_for_parked_order(&browser, system).await;
    submit_audit_form(&browser).await;
    pause_and_resume_pair(&browser).await;
    replay_parked_orders(&browser, system).await;

    assert_eq!(browser.get_console_errors().await, []);
    drop(fixture.callback);
    browser.wait_for_text("this page is out of date").await;
    browser.save_screenshot("stale").await;
}

/// Asserts that the message page shows the same summary for each consumer as `recheck show`.
async fn search_for_parked_order(browser: &Browser, system: &TestSystem) {
    let consumers = system.show_message("orders 904711").await.consumers;
    let billing = &consumers["billing"];
    let shipping = &consumers["shipping"];
    assert_eq!(billing.reason, Some(Reason::Permanent));
    assert_eq!(billing.summary, "The handler reported a permanent failure.");
    assert_eq!(shipping.state, DeliveryState::Confirmed);
    assert_eq!(shipping.summary, "The consumer has committed it.");

    browser.press_keys("/").await;
    browser.press_keys(&format!(" orders 904711{}", Key::Enter)).await;
    browser.wait_for_text(&billing.summary).await;
    let page_text = browser.get_page_text().await;
    assert!(page_text.contains(&shipping.summary), "{page_text}");
    assert_responsive_layout(browser, "message").await;
    browser.activate_control("Show the body").await;
    browser.wait_for_text(r#"{"id":904711,"sku":"gift-card"}"#).await;
}

async fn submit_audit_form(browser: &Browser) {
    browser.activate_control("Audit").await;
    browser.wait_for_element("main button").await.send_keys(&Key::Enter).await.unwrap();
    browser.wait_for_text("Not processed yet: 60 parked").await;
    assert_responsive_layout(browser, "audit").await;
}

async fn pause_and_resume_pair(browser: &Browser) {
    browser.open_page("/pairs/orders/billing").await;
    assert_responsive_layout(browser, "pair").await;
    browser.activate_control("Pause").await;
    browser.activate_control("Resume").await;
    browser.wait_for_text("Pause").await;
}

async fn replay_parked_orders(browser: &Browser, system: &TestSystem) {
    browser.activate_control("Parked").await;
    browser.wait_for_text("violates check constraint \"known_sku\"").await;
    assert_responsive_layout(browser, "parked").await;
    execute_sql(&system.billing_pool, "ALTER TABLE effects DROP CONSTRAINT known_sku").await;
    browser.activate_control("Replay").await;
    browser.wait_for_text("Replay 60 messages?").await;
    assert_responsive_layout(browser, "replay").await;
    browser.activate_control("Replay 60 messages").await;
    browser.wait_for_text("ada (dashboard)").await;
    assert_responsive_layout(browser, "actions").await;
    let order_count = fetch_scalar(&system.shop_pool, "SELECT count(*) FROM orders").await;
    system.assert_processed_once(BILLING, order_count).await;

    browser.activate_control("Parked").await;
    browser.wait_for_text("Nothing is parked").await;
}

/// Waits for the page that contains `marker_text`, and asserts that it shows [`HTML_INJECTION`] as
/// text `expected_count` times and never as an element.
async fn assert_html_is_escaped(browser: &Browser, marker_text: &str, expected_count: usize) {
    browser.wait_for_text(marker_text).await;
    let page_text = browser.get_page_text().await;
    assert_eq!(page_text.matches(HTML_INJECTION).count(), expected_count, "{page_text}");
    assert_eq!(browser.count_elements("main img").await, 0);
}

#[tokio::test]
async fn ids_errors_and_bodies_are_escaped_and_the_read_token_cannot_view_bodies() {
    let fixture = start_fixture().await;
    let system = &fixture.system;
    let add_constraint = "ALTER TABLE effects ADD CHECK (topic <> 'payments' OR id::integer > 0)";
    execute_sql(&system.billing_pool, add_constraint).await;
    let insert_payment = "INSERT INTO recheck_outbox (topic, id, payload, headers) \
        VALUES ('payments', $1, convert_to($1, 'UTF8'), jsonb_build_object($1, $1))";
    sqlx::query(insert_payment).bind(HTML_INJECTION).execute(&system.shop_pool).await.unwrap();
    system.wait_for_count("payments/billing", Counter::Parked, 1).await;
    let browser = system.open_browser().await;
    browser.open_page("/parked").await;
    browser.sign_in(CALLBACK_TOKEN).await;
    assert_html_is_escaped(&browser, "Attempts", 3).await;
    browser.evaluate_script::<()>("document.querySelector('a.id').click()").await;
    assert_html_is_escaped(&browser, "Show the body", 4).await;
    browser.evaluate_script::<()>("document.querySelector('a.button').click()").await;
    assert_html_is_escaped(&browser, "bytes", 4).await;

    let body_url = browser.current_url().await.unwrap();
    browser.activate_control("Sign out").await;
    browser.sign_in(READ_TOKEN).await;
    browser.wait_for_text("read-only").await;
    browser.goto(body_url.as_str()).await.unwrap();
    browser.wait_for_text("this token is read-only").await;
    browser.open_page("/parked").await;
    assert!(!browser.get_page_text().await.contains("Replay"));
    browser.open_page("/pairs/orders/unknown").await;
    browser.wait_for_text("the ledger has no pair orders/unknown").await;
    browser.open_page("/search?id=unknown").await;
    browser.wait_for_text("Never committed").await;
    assert_eq!(browser.get_console_errors().await, []);
}

/// An HTTP client for the dashboard that neither follows redirects nor stores cookies.
struct DashboardClient {
    client: Client,
    base_url: String,
}

impl DashboardClient {
    fn new(system: &TestSystem) -> Self {
        let client = create_http_client_builder().redirect(Policy::none()).build().unwrap();
        Self { client, base_url: system.env["CALLBACK_URL"].clone() }
    }

    fn build_form_request(&self, path: &str, form: &str) -> RequestBuilder {
        self.client
            .post(format!("{}{path}", self.base_url))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.to_owned())
    }

    async fn get_page(&self, path: &str, cookie: &str) -> Response {
        let url = format!("{}{path}", self.base_url);
        self.client.get(url).header("cookie", cookie).send().await.unwrap()
    }

    /// Signs in, asserts that the cookie and the redirect are safe, and returns the cookie.
    async fn sign_in(&self) -> String {
        let form = format!("token={CALLBACK_TOKEN}&next=//127.0.0.2");
        let response = self.build_form_request("/sign-in", &form).send().await.unwrap();
        assert_eq!(response.headers()["location"], "/", "`next` must not allow an open redirect");
        let set_cookie = response.headers()["set-cookie"].to_str().unwrap();
        assert!(set_cookie.contains("HttpOnly; SameSite=Lax"), "{set_cookie}");
        assert!(!set_cookie.contains(CALLBACK_TOKEN), "{set_cookie}");
        set_cookie.split(';').next().unwrap().to_owned()
    }
}

#[tokio::test]
async fn forms_require_a_csrf_token_and_token_rotation_invalidates_sessions() {
    let mut system = TestSystem::new().await;
    let [_producer, callback] = system.start_without_consumer().await;
    let client = DashboardClient::new(&system);
    let cookie = client.sign_in().await;
    let response = client.get_page("/", &cookie).await;
    let policy = response.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
    let html = response.text().await.unwrap();
    let (_, csrf_value) = html.split_once(r#"name="csrf" value=""#).unwrap();
    let valid_form = format!("csrf={}", &csrf_value[..36]);

    for (form, fetch_site, expected_status) in [
        ("", "same-origin", 403),
        ("csrf=invalid", "same-origin", 403),
        (&valid_form, "same-site", 403),
        (&valid_form, "same-origin", 303),
    ] {
        assert_eq!(system.list_actions().await, []);
        let request = client
            .build_form_request("/pairs/orders/billing/pause", form)
            .header("cookie", &cookie)
            .header("sec-fetch-site", fetch_site);
        assert_eq!(request.send().await.unwrap().status(), expected_status, "{form} {fetch_site}");
    }
    let response = client.get_page("/api/status", &cookie).await;
    assert_eq!(response.status(), 401, "the admin API must not accept a session cookie");
    assert_eq!(client.get_page("/", &format!("{cookie}A")).await.status(), 401);
    callback.stop().await;
    system.merge_config("callback.token = 'rotated'");
    let _callback = system.start_service(CALLBACK).await;
    assert_eq!(client.get_page("/", &cookie).await.status(), 401);
}

#[tokio::test]
async fn demo_with_keep_serves_the_dashboard_and_generates_traffic() {
    let system = TestSystem::new().await;
    let mut command = system.build_command(&["demo", "--keep"]);
    command.args(["--amqp-url", &system.env["AMQP_URL"], "--database-url", &system.env["SHOP_DB"]]);
    let log_path = system.get_path("demo.log");
    let mut demo = Process::spawn(&mut command, &log_path).unwrap();
    let has_printed_url = async || fs::read_to_string(&log_path).unwrap().contains("Ctrl-C");
    demo.wait_until_ready("the demo", has_printed_url).await.unwrap();
    let output = demo.read_output();
    let find_value =
        |label| output.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap();
    let parked_url = format!("{}/api/parked", find_value("Dashboard:"));
    let token = find_value("Token:");
    wait_until("a parked refund", async || {
        let response = get_http_client().get(&parked_url).bearer_auth(token).send().await.unwrap();
        let parked: ParkedList = response.json().await.unwrap();
        parked.messages.iter().any(|message| message.error.contains("invoices_amount_check"))
    })
    .await;
    demo.send_signal(Signal::SIGINT);
    assert!(demo.wait_for_exit(Duration::from_secs(30)).await.unwrap().success());
}
