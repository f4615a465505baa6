//! The parts of the OpenAPI document that do not belong to a single handler.

use utoipa::{
    OpenApi as _, ToSchema,
    openapi::{
        Content, OpenApi, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::model::{AlertNotification, CauseId, ErrorBody};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Recheck admin API",
        description = "What the commands and the dashboard use. A read-only token may make the calls \
                       tagged `read`. Every error has the body `Problem`; `Notice` is the body of an alert's webhook."
    ),
    components(schemas(CauseId, AlertNotification, ErrorBody)),
    security(("token" = []))
)]
struct BaseDocument;

/// Returns the document's metadata, and the schemas that no handler registers.
pub(super) fn build_base_document() -> OpenApi {
    BaseDocument::openapi()
}

/// Adds the bearer security scheme to `document`, and the default error response to each operation.
pub(super) fn complete_document(mut document: OpenApi) -> OpenApi {
    document.info.license = None;
    let bearer_scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer_scheme);
    let error_response = ResponseBuilder::new()
        .description("Why it was refused")
        .content("application/json", Content::new(Some(Ref::from_schema_name(ErrorBody::name()))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            let responses = &mut operation.responses.responses;
            responses.insert("default".to_owned(), error_response.clone().into());
        }
    }
    document
}
