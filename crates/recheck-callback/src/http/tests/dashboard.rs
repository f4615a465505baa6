use axum::http::{Request, StatusCode, header};

use super::{OPERATOR_TOKEN, READ_TOKEN, TestResponse, TestServer};
use crate::model::ActionLogEntry;

const PAUSE_PATH: &str = "/pairs/orders/billing/pause";

impl TestServer {
    async fn get_page(&self, cookie: &str, path: &str) -> TestResponse {
        let request = Request::get(path).header(header::COOKIE, cookie).body(String::new());
        self.send_request(request.unwrap()).await
    }

    async fn post_form(&self, cookie: &str, path: &str, form: String) -> TestResponse {
        let request = Request::post(path)
            .header(header::COOKIE, cookie)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        self.send_request(request.unwrap()).await
    }

    /// Signs in as `ada`, and returns the value of the `Cookie` header.
    async fn create_session(&self, token: &str) -> String {
        let response = self.post_form("", "/sign-in", format!("token={token}&name=ada")).await;
        let set_cookie = response.headers[header::SET_COOKIE].to_str().unwrap();
        set_cookie.split(';').next().unwrap().to_owned()
    }

    /// Returns a form body with the session's CSRF token.
    async fn fetch_csrf_form(&self, cookie: &str) -> String {
        let page = self.get_page(cookie, "/").await.body;
        let (_, after_name) = page.split_once(r#"name="csrf" value=""#).unwrap();
        format!("csrf={}", after_name.split('"').next().unwrap())
    }
}

#[tokio::test]
async fn every_page_requires_a_session_and_escapes_user_text() {
    let server = TestServer::start().await;
    server.park_message("<b>", "unexpected <b>").await;
    let cookie = server.create_session(OPERATOR_TOKEN).await;
    for path in [
        "/pairs/orders/billing",
        "/parked",
        "/parked/replay",
        "/search?id=%3Cb%3E",
        "/body?topic=orders&id=%3Cb%3E",
        "/audit?topic=orders",
    ] {
        assert_eq!(server.get_page("", path).await.status, StatusCode::UNAUTHORIZED, "{path}");
        let page = server.get_page(&cookie, path).await;
        assert_eq!(page.status, StatusCode::OK, "{path}");
        assert!(page.body.contains("&lt;b&gt;") && !page.body.contains("<b>"), "{path}");
        assert!(page.body.ends_with("</html>"), "{path}");
        assert!(page.headers.contains_key(header::CONTENT_SECURITY_POLICY), "{path}");
    }
}

#[tokio::test]
async fn form_requires_the_csrf_token_of_an_operator_session() {
    let server = TestServer::start().await;
    let reader_cookie = server.create_session(READ_TOKEN).await;
    let reader_form = server.fetch_csrf_form(&reader_cookie).await;
    let operator_cookie = server.create_session(OPERATOR_TOKEN).await;
    let operator_form = server.fetch_csrf_form(&operator_cookie).await;
    for (cookie, form, expected_status) in [
        (&reader_cookie, reader_form.clone(), StatusCode::FORBIDDEN),
        (&operator_cookie, reader_form, StatusCode::FORBIDDEN),
        (&operator_cookie, String::new(), StatusCode::FORBIDDEN),
        (&operator_cookie, operator_form, StatusCode::SEE_OTHER),
    ] {
        assert_eq!(server.post_form(cookie, PAUSE_PATH, form).await.status, expected_status);
    }
    let entries: Vec<ActionLogEntry> = server.fetch_json("GET actions").await;
    assert_eq!(entries.len(), 1);
    assert_eq!(entries[0].by, "ada (dashboard)");
}

#[tokio::test]
async fn sign_in_redirects_only_to_local_paths() {
    let server = TestServer::start().await;
    for (next_path, expected_location) in
        [("/parked", "/parked"), ("//other", "/"), ("/%5Cother", "/"), ("other", "/")]
    {
        let form = format!("token={READ_TOKEN}&next={next_path}");
        let response = server.post_form("", "/sign-in", form).await;
        assert_eq!(response.headers[header::LOCATION], expected_location);
    }
}
