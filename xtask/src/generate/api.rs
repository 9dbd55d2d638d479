//! The fields of every kind, from the CRDs.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray,
};

use super::markdown::{Page, code};

pub fn page() -> Page {
    let mut page = Page::new("API reference");
    page.paragraph("Every kind is cluster-scoped. `kubectl explain` shows the same text.");
    for crd in refit_proto::api::crds() {
        let (group, names) = (&crd.spec.group, &crd.spec.names);
        for version in &crd.spec.versions {
            let schema = version.schema.as_ref();
            let Some(schema) = schema.and_then(|s| s.open_api_v3_schema.as_ref()) else {
                continue;
            };
            page.heading(2, &names.kind);
            page.paragraph(schema.description.as_deref().unwrap_or_default());
            let known_as = code(
                [&names.plural]
                    .into_iter()
                    .chain(names.short_names.iter().flatten()),
            );
            page.paragraph(&format!(
                "`apiVersion: {group}/{}`. For kubectl: {known_as}.",
                version.name
            ));
            let mut rows = Vec::new();
            for (name, part) in schema.properties.iter().flatten() {
                add_fields(name, part, &mut rows);
            }
            page.table(["Field", "Type", "Meaning"], rows);
        }
    }
    page
}

fn add_fields(parent: &str, schema: &Schema, rows: &mut Vec<[String; 3]>) {
    if let Some(item) = item(schema) {
        return add_fields(&format!("{parent}[]"), item, rows);
    }
    if kubernetes_type(schema).is_some() {
        return;
    }
    for (name, field) in schema.properties.iter().flatten() {
        let path = format!("{parent}.{name}");
        let required = schema.required.iter().flatten().any(|key| key == name);
        let kind = type_of(field) + if required { ", required" } else { "" };
        rows.push([
            code([&path]),
            kind,
            field.description.clone().unwrap_or_default(),
        ]);
        add_fields(&path, field, rows);
    }
}

fn item(schema: &Schema) -> Option<&Schema> {
    match schema.items.as_ref()? {
        JSONSchemaPropsOrArray::Schema(item) => Some(item),
        JSONSchemaPropsOrArray::Schemas(_) => None,
    }
}

/// Types that Kubernetes documents itself.
fn kubernetes_type(schema: &Schema) -> Option<&'static str> {
    let marks = [
        ("matchExpressions", "label selector"),
        ("fieldPath", "object reference"),
    ];
    let properties = schema.properties.as_ref()?;
    marks
        .into_iter()
        .find_map(|(key, name)| properties.contains_key(key).then_some(name))
}

fn type_of(schema: &Schema) -> String {
    if let Some(item) = item(schema) {
        return format!("list of {}", type_of(item));
    }
    if let Some(values) = &schema.enum_ {
        return code(values.iter().filter_map(|value| value.0.as_str()));
    }
    let either = schema
        .x_kubernetes_int_or_string
        .map(|_| "integer or string");
    let time = (schema.format.as_deref() == Some("date-time")).then_some("time");
    let named = kubernetes_type(schema).or(either).or(time);
    named
        .or(schema.type_.as_deref())
        .unwrap_or("any")
        .to_owned()
}
