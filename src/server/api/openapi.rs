use schemars::generate::SchemaSettings;
use serde_json::json;

use super::call::ANY_PROJECT;
use super::table::{ENVIRONMENT, Handler, ROUTES, Route};
use crate::app::Need;
use crate::base::Json;
use crate::view::Report;

const ABOUT: &str = "Every JSON answer is a Report, as `--format json` prints it, and may gain keys. An error is one \
                     whose `diagnostics` say why. `x-role` is the least role that a route takes, in the project that it is about.";

pub fn document() -> Json {
    let settings = SchemaSettings::draft2020_12().with(|own| own.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let report = json!({"application/json": {"schema": generator.subschema_for::<Report>()}});
    let mut paths = json!({});
    for route in ROUTES.iter() {
        let content = match route.handler {
            Handler::Ask(_) => report.clone(),
            Handler::Document => json!({"application/json": {}}),
            Handler::Backup => json!({"application/octet-stream": {}}),
            Handler::Events => json!({"text/event-stream": {}}),
            Handler::Metrics => json!({"text/plain": {}}),
        };
        let role = match route.need {
            Need::Nothing => "none",
            Need::Reader => "read-only",
            Need::Owner => "owner",
            Need::Admin => "admin",
        };
        let mut operation = json!({
            "operationId": name_of(route),
            "summary": route.summary,
            "x-role": role,
            "parameters": parameters(route),
            "responses": {"200": {"description": "Done", "content": content}, "default": {"$ref": "#/components/responses/Error"}},
        });
        if let Some(body) = route.body {
            operation["requestBody"] = json!({"content": {"application/json": {"schema": body(&mut generator)}}});
        }
        paths[&route.path][route.method.to_lowercase()] = operation;
    }
    let error = "400 a mistake in the request; 401 no valid token; 403 not with this role; 404 no such thing, or not \
                 the caller's; 409 not as things now stand; 413 too large; 5xx the daemon's own trouble";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "trueup", "version": "1", "description": ABOUT},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {"description": error, "content": report}},
            "schemas": generator.take_definitions(true),
        },
    })
}

fn name_of(route: &Route) -> String {
    let path = route.path.replace(ENVIRONMENT, "/environment").replace("/api/v1", "");
    let words = path.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    [route.method.to_lowercase().as_str()].into_iter().chain(words).collect::<Vec<_>>().join("_")
}

fn parameters(route: &Route) -> Vec<Json> {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
        let mut own = json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        match name {
            "project" => {
                own["description"] = format!("`{ANY_PROJECT}` is whichever has an environment of that name").into()
            }
            "number" => own["schema"] = json!({"type": "integer", "minimum": 0}),
            _ => {}
        }
        own
    });
    let in_query = route.query.iter().map(|one| {
        let schema = match one.r#type {
            "array" => json!({"type": "array", "items": {"type": "string"}}),
            "integer" => json!({"type": "integer", "minimum": 0}),
            other => json!({"type": other}),
        };
        json!({"name": one.name, "in": "query", "description": one.description, "schema": schema})
    });
    in_path.chain(in_query).collect()
}
