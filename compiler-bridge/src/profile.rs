//! `XSpace`, the form in which clients take a profile.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use prost::Message;

/// Each span is a line's name, its own, its start and its end.
pub fn encode_profile(spans: &[(&str, &str, SystemTime, SystemTime)]) -> Vec<u8> {
    let nanoseconds =
        |from, to: SystemTime| to.duration_since(from).map_or(0, |d| d.as_nanos() as i64);
    let Some(origin) = spans.iter().map(|span| span.2).min() else { return Vec::new() };
    let ids: BTreeMap<&str, i64> = spans.iter().map(|span| span.1).unique().zip(1..).collect();
    let lines =
        spans.iter().into_group_map_by(|span| span.0).into_iter().sorted_by_key(|line| line.0);
    let lines = lines.zip(1..).map(|((name, spans), id)| {
        let events = spans.into_iter().map(|&(_, name, start, end)| Event {
            name: ids[name],
            offset_picoseconds: Some(1000 * nanoseconds(origin, start)),
            picoseconds: 1000 * nanoseconds(start, end),
        });
        let timestamp = nanoseconds(UNIX_EPOCH, origin);
        Line { id, name: name.into(), timestamp, events: events.collect() }
    });
    let plane = Plane {
        // Viewers show only the planes whose prefixes they know.
        name: "/device:CUSTOM:Ferrule".into(),
        lines: lines.collect(),
        names: ids.iter().map(|(&name, &id)| (id, Name { id, name: name.into() })).collect(),
    };
    Space { plane }.encode_to_vec()
}

crate::hlo::proto::messages! {
    Space {
        1 => plane: Plane as (message, required),
    }
    Plane {
        2 => name: String as (string),
        3 => lines: Vec<Line> as (message, repeated),
        4 => names: BTreeMap<i64, Name> as (btree_map = "int64, message"),
    }
    Line {
        1 => id: i64 as (int64),
        2 => name: String as (string),
        3 => timestamp: i64 as (int64),
        4 => events: Vec<Event> as (message, repeated),
    }
    Event {
        1 => name: i64 as (int64),
        2 => offset_picoseconds: Option<i64> as (int64, optional),
        3 => picoseconds: i64 as (int64),
    }
    Name {
        1 => id: i64 as (int64),
        2 => name: String as (string),
    }
}
