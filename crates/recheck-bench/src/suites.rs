//! The cases of each suite, and the baselines that each case is compared with.

use recheck_testkit::Engine;

use crate::case::{
    Case,
    ConsumerKind::{BatchHandler, NoopEffect, PlainHandler, SqlSink, UrlSink},
    ProducerKind::{Disabled, Embedded, Literal, Relay, Standalone, Textbook, Unprotected},
    WriteMode::{self, Autocommit, InMemory, InsertAndUpdate, OrderedOutbox, Outbox},
};

/// The name of a baseline, followed by the name of the case that is compared with it.
type ComparisonNames = &'static [&'static str; 2];

pub(crate) fn build_orders_cases() -> Vec<Case> {
    const BASELINES: &[&str] = &[
        "unprotected, batch",
        "relay, plain",
        "relay, batch",
        "textbook, batch",
        "literal, batch",
    ];
    vec![
        Case::new("unprotected, batch", Unprotected, BatchHandler, &[]),
        Case::new("Recheck, batch", Embedded, BatchHandler, BASELINES),
        Case::new("Recheck, sql sink", Embedded, SqlSink, BASELINES),
        Case::new("relay, batch", Relay, BatchHandler, &[]),
        Case::new("textbook, batch", Textbook, BatchHandler, &[]).with_order_count(15_000),
        Case::new("literal, batch", Literal, BatchHandler, &[]).with_order_count(10_000),
        Case::new("relay, plain", Relay, PlainHandler, &[]),
        Case::new(
            "Recheck, plain",
            Embedded,
            PlainHandler,
            &["unprotected, plain", "relay, plain"],
        ),
        Case::new("unprotected, plain", Unprotected, PlainHandler, &[]),
        Case::new("unprotected, lone INSERT", Unprotected, BatchHandler, &[])
            .with_write_mode(Autocommit),
        Case::new("Recheck, lone INSERT", Embedded, BatchHandler, &["unprotected, lone INSERT"])
            .with_write_mode(Autocommit),
    ]
}

pub(crate) fn build_transport_cases() -> Vec<Case> {
    let build_case = |name, producer, order_count, baseline_names| Case {
        order_count,
        write_mode: InMemory,
        ..Case::new(name, producer, NoopEffect, baseline_names)
    };
    vec![
        build_case("unprotected", Unprotected, 150_000, &[]),
        build_case("Recheck", Embedded, 150_000, &["unprotected", "literal"]),
        build_case("literal", Literal, 20_000, &[]),
    ]
}

/// Builds the case whose rate is the `max_rate` of the latency suite.
pub(crate) fn build_calibration_case() -> Case {
    Case::new("", Unprotected, BatchHandler, &[]).with_order_count(15_000)
}

/// Each case runs for six seconds at half of `max_rate` orders per second.
pub(crate) fn build_latency_cases(max_rate: f64) -> Vec<Case> {
    let target_rate = (max_rate / 2.0) as u32;
    let build_case = |name, producer| Case {
        order_count: u64::from(target_rate) * 6,
        target_rate: Some(target_rate),
        ..Case::new(name, producer, BatchHandler, &[])
    };
    vec![
        build_case("unprotected", Unprotected),
        build_case("Recheck, embedded", Embedded),
        build_case("Recheck, relay", Standalone),
    ]
}

pub(crate) fn build_wide_cases() -> Vec<Case> {
    let build_case = |name, producer, consumer| {
        Case::new(name, producer, consumer, &["table"]).with_order_count(20_000)
    };
    let mut cases = vec![
        build_case("table", Embedded, BatchHandler),
        build_case("outbox", Embedded, BatchHandler).with_write_mode(Outbox),
        Case {
            baseline_names: &["outbox"],
            ..build_case("ordered outbox", Embedded, BatchHandler).with_write_mode(OrderedOutbox)
        },
        Case {
            has_postgres_ledger: true,
            ..build_case("PostgreSQL ledger", Embedded, BatchHandler)
        },
        build_case("standalone, sql sink", Standalone, SqlSink),
        build_case("standalone, url sink", Standalone, UrlSink).with_order_count(10_000),
    ];
    let comparisons = [
        build_size_comparison(&["100 B, unprotected", "100 B"], 100, 20_000),
        build_size_comparison(&["64 KiB, unprotected", "64 KiB"], 64 << 10, 2000),
        build_size_comparison(&["4 MiB, unprotected", "4 MiB"], 4 << 20, 48),
        build_engine_comparison(&["MySQL, unprotected", "MySQL"], Engine::MySql, 10_000),
        build_engine_comparison(&["MariaDB, unprotected", "MariaDB"], Engine::MariaDb, 15_000),
        build_trigger_comparison(&["insert, no triggers", "insert"], Autocommit, Engine::Postgres),
        build_trigger_comparison(
            &["insert and update, no triggers", "insert and update"],
            InsertAndUpdate,
            Engine::Postgres,
        ),
        build_trigger_comparison(
            &["MySQL insert, no triggers", "MySQL insert"],
            Autocommit,
            Engine::MySql,
        ),
    ];
    cases.extend(comparisons.into_iter().flatten());
    cases
}

fn build_unprotected_comparison(names: ComparisonNames) -> [Case; 2] {
    [
        Case::new(names[0], Unprotected, BatchHandler, &[]),
        Case::new(names[1], Embedded, BatchHandler, &names[..1]),
    ]
}

fn build_size_comparison(names: ComparisonNames, body_bytes: usize, order_count: u64) -> [Case; 2] {
    build_unprotected_comparison(names).map(|case| Case { body_bytes, order_count, ..case })
}

fn build_engine_comparison(names: ComparisonNames, engine: Engine, order_count: u64) -> [Case; 2] {
    build_unprotected_comparison(names).map(|case| Case { engine, order_count, ..case })
}

fn build_trigger_comparison(
    names: ComparisonNames,
    write_mode: WriteMode,
    engine: Engine,
) -> [Case; 2] {
    [
        Case { has_triggers: false, ..Case::new(names[0], Disabled, BatchHandler, &[]) },
        Case { has_triggers: true, ..Case::new(names[1], Disabled, BatchHandler, &names[..1]) },
    ]
    .map(|case| Case { write_mode, engine, order_count: 15_000, ..case })
}

pub(crate) fn build_scale_cases(large_row_count: u32) -> Vec<Case> {
    let build_outbox_case = |name, baseline_names| {
        Case::new(name, Embedded, BatchHandler, baseline_names).with_write_mode(Outbox)
    };
    let build_pairs_case = |name, pair_count, baseline_names| Case {
        pair_count,
        order_count: 50_000,
        sweep_interval_seconds: 10,
        ..build_outbox_case(name, baseline_names)
    };
    vec![
        build_pairs_case("one pair", 1, &[]),
        build_pairs_case("20 pairs", 20, &["one pair"]),
        build_pairs_case("200 pairs", 200, &["one pair"]),
        Case { preloaded_row_count: 1, ..build_outbox_case("empty stores", &[]) },
        Case {
            preloaded_row_count: large_row_count,
            ..build_outbox_case("full stores", &["empty stores"])
        },
    ]
}
