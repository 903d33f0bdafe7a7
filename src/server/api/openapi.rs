//! Generates the OpenAPI document from the route table.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::json;

use super::request::ANY_PROJECT;
use super::route::{API_PREFIX, ENVIRONMENT_PATH, Handler, ParamType, QueryParam, Route};
use super::table::ROUTES;
use crate::app::RequiredRole;
use crate::base::Json;
use crate::view::Report;

const API_DESCRIPTION: &str = "Every JSON response is a Report, as `--format json` prints it. Later releases may add \
                               keys. An error response is a Report whose `diagnostics` give the reason. `x-role` is \
                               the weakest role that may use a route, in the project that the request is about.";

const ERROR_DESCRIPTION: &str = "400: the request is invalid. 401: there is no valid token. 403: the caller lacks the \
                                 role. 404: it does not exist, or the caller cannot see it. 409: the current state \
                                 does not allow the request. 413: the body is too large. 5xx: the daemon failed.";

/// Returns the API's OpenAPI 3.1 document.
pub fn document() -> Json {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    let report_content = json!({"application/json": {"schema": generator.subschema_for::<Report>()}});

    let mut paths = json!({});
    for route in ROUTES.iter() {
        let method = route.method.as_str().to_lowercase();
        paths[&route.path][method] = operation(route, &report_content, &mut generator);
    }
    let apply_transforms = true;
    json!({
        "openapi": "3.1.0",
        "info": {"title": "trueup", "version": "1", "description": API_DESCRIPTION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {"description": ERROR_DESCRIPTION, "content": report_content}},
            "schemas": generator.take_definitions(apply_transforms),
        },
    })
}

fn operation(route: &Route, report_content: &Json, generator: &mut SchemaGenerator) -> Json {
    let response_content = match route.handler {
        Handler::Report(_) => report_content.clone(),
        Handler::OpenApi => json!({"application/json": {}}),
        Handler::Backup => json!({"application/octet-stream": {}}),
        Handler::Events => json!({"text/event-stream": {}}),
        Handler::Metrics => json!({"text/plain": {}}),
    };
    let role = match route.required_role {
        RequiredRole::None => "none",
        RequiredRole::Reader => "read-only",
        RequiredRole::Owner => "owner",
        RequiredRole::Admin => "admin",
    };
    let mut operation = json!({
        "operationId": operation_id(route),
        "summary": route.summary,
        "x-role": role,
        "parameters": parameters(route),
        "responses": {
            "200": {"description": "Done", "content": response_content},
            "default": {"$ref": "#/components/responses/Error"},
        },
    });
    if let Some(body_schema) = route.body_schema {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": body_schema(generator)}}});
    }
    operation
}

/// Makes an id from the method and the words of the path, such as `post_environment_approve`.
fn operation_id(route: &Route) -> String {
    let method = route.method.as_str().to_lowercase();
    let path = route
        .path
        .replace(ENVIRONMENT_PATH, "/environment")
        .replace(API_PREFIX, "");
    let mut words = vec![method.as_str()];
    words.extend(
        path.split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| !word.is_empty()),
    );
    words.join("_")
}

fn parameters(route: &Route) -> Vec<Json> {
    let path_params = route
        .path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        .map(path_parameter);
    let query_params = route.query_params.iter().map(query_parameter);
    path_params.chain(query_params).collect()
}

fn path_parameter(name: &str) -> Json {
    let value_type = if name == "number" {
        ParamType::Count
    } else {
        ParamType::String
    };
    let mut parameter = json!({"name": name, "in": "path", "required": true, "schema": schema_of(value_type)});
    if name == "project" {
        parameter["description"] =
            format!("The project, or `{ANY_PROJECT}` for whichever project has an environment of this name").into();
    }
    parameter
}

fn query_parameter(param: &QueryParam) -> Json {
    json!({
        "name": param.name,
        "in": "query",
        "description": param.description,
        "schema": schema_of(param.value_type),
    })
}

fn schema_of(value_type: ParamType) -> Json {
    match value_type {
        ParamType::Boolean => json!({"type": "boolean"}),
        ParamType::Count => json!({"type": "integer", "minimum": 0}),
        ParamType::String => json!({"type": "string"}),
        ParamType::Strings => json!({"type": "array", "items": {"type": "string"}}),
    }
}
