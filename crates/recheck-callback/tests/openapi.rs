//! Compares the OpenAPI document with a golden file. Users generate clients from the document, so
//! renaming a Rust type or a handler must not change it.

const GOLDEN_DOCUMENT: &str = include_str!("golden/openapi.json");

#[test]
fn openapi_document_matches_golden_file() {
    let document = format!("{:#}\n", recheck_callback::build_openapi_document());
    for (index, (actual, expected)) in document.lines().zip(GOLDEN_DOCUMENT.lines()).enumerate() {
        assert_eq!(
            actual,
            expected,
            "line {} differs; if the change is intended, write the output of `recheck openapi` to \
             tests/golden/openapi.json",
            index + 1
        );
    }
    assert_eq!(document.len(), GOLDEN_DOCUMENT.len(), "the document's length in bytes differs");
}
