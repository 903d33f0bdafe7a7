//! Formats what an environment runs: the list of its objects, or one object in detail.

use super::style::{BOLD, DIM, PLAIN, YELLOW, paint, paint_health, paint_unless_empty, push_line};
use crate::model::plan::{Health, LiveObject, ObjectDetails};
use crate::view::{Objects, Report};

/// Formats each resource's objects, with their ReplicaSets and pods below them.
pub fn objects_text(report: &Report) -> String {
    let mut out = String::new();
    for env in &report.environments {
        push_line(
            &mut out,
            0,
            &[paint(BOLD, env.id()), paint_health(env.health.unwrap_or_default())],
        );
        for resource in &env.resources {
            let health = paint_health(resource.health.unwrap_or_default());
            push_line(&mut out, 2, &[paint(BOLD, &resource.name), health]);
            if let Some(Objects::Live(objects)) = &resource.objects {
                // What needs a look comes first, so that it survives if a long list is cut.
                let is_fine = |object: &&LiveObject| object.health == Health::Healthy && !object.drifted;
                let (fine, troubled): (Vec<_>, Vec<_>) = objects.iter().partition(is_fine);
                for object in troubled.into_iter().chain(fine) {
                    push_object(&mut out, 4, object);
                }
            }
        }
    }
    out
}

fn push_object(out: &mut String, indent: usize, object: &LiveObject) {
    let has_no_health = object.health == Health::Unknown && !object.readable && object.message.is_empty();
    let parts = [
        paint(PLAIN, &object.id),
        if has_no_health {
            String::new()
        } else {
            paint_health(object.health)
        },
        paint_unless_empty(YELLOW, if object.drifted { "drifted" } else { "" }),
        paint_unless_empty(DIM, &object.images.join(", ")),
        paint_unless_empty(PLAIN, &object.message),
    ];
    push_line(out, indent, &parts);
    for child in &object.children {
        push_object(out, indent + 2, child);
    }
}

/// Formats an object's YAML and events or, if they were asked for, its logs.
pub fn object_text(object: &ObjectDetails) -> String {
    let mut out = String::new();
    let heading = [
        paint(BOLD, &object.id),
        paint_health(object.health),
        paint_unless_empty(PLAIN, &object.message),
    ];
    push_line(&mut out, 0, &heading);
    for note in &object.notes {
        push_line(&mut out, 2, &[paint(YELLOW, note)]);
    }
    if !object.events.is_empty() {
        push_line(&mut out, 0, &[paint(BOLD, "events:")]);
    }
    for event in &object.events {
        let what = format!("{} {}: {}", event.r#type, event.reason, event.message);
        push_line(
            &mut out,
            2,
            &[paint(DIM, &event.at), paint(DIM, &event.object), paint(PLAIN, what)],
        );
    }
    let Some(logs) = &object.logs else {
        push_block(&mut out, "live object:", &object.yaml);
        return out;
    };
    if logs.is_empty() {
        out += "it has no pods, and so no logs\n";
    }
    for log in logs {
        let when = if log.previous { ", before its last restart" } else { "" };
        push_block(
            &mut out,
            &format!("log of {}, container {}{when}:", log.pod, log.container),
            &log.text,
        );
    }
    out
}

fn push_block(out: &mut String, heading: &str, text: &str) {
    push_line(out, 0, &[paint(BOLD, heading)]);
    for line in text.lines() {
        push_line(out, 2, &[paint(PLAIN, anstream::adapter::strip_str(line))]);
    }
}
