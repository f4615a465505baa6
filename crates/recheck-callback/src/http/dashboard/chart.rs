//! The traffic charts, rendered as inline SVG.

use maud::{Html, html};

use crate::model::{TrafficPoint, format_count, format_duration};

const CHART_WIDTH: f64 = 300.0;
const CHART_HEIGHT: f64 = 80.0;

/// One charted metric.
struct Series {
    title: &'static str,
    unit: &'static str,
    get_value: fn(&TrafficPoint) -> Option<f64>,
    format_value: fn(f64) -> String,
}

const SERIES: [Series; 4] = [
    Series {
        title: "Throughput",
        unit: "confirmations per second",
        get_value: |point| Some(point.throughput),
        format_value: format_quantity,
    },
    Series {
        title: "Backlog",
        unit: "queued or pending",
        get_value: |point| Some(point.backlog as f64),
        format_value: format_quantity,
    },
    Series {
        title: "Confirmation delay",
        unit: "mean, commit to commit",
        get_value: |point| point.delay_seconds,
        format_value: format_duration,
    },
    Series {
        title: "Redeliveries",
        unit: "messages per second",
        get_value: |point| Some(point.redeliveries),
        format_value: format_quantity,
    },
];

/// A position in the SVG view box, whose y axis points down.
struct Vertex {
    x: f64,
    y: f64,
}

/// Renders one chart for each series. `points` must be in chronological order.
pub(super) fn render_charts(points: &[TrafficPoint]) -> Html {
    html! { .charts { @for series in &SERIES { (render_chart(points, series)) } } }
}

fn render_chart(points: &[TrafficPoint], series: &Series) -> Html {
    let latest_value = points.last().and_then(series.get_value);
    html! {
        figure.card.chart {
            figcaption {
                h2 { (series.title) }
                strong { (latest_value.map_or("–".to_owned(), series.format_value)) }
                span.muted { (series.unit) }
            }
            @if let Some(plot) = render_plot(points, series) {
                (plot)
            } @else {
                p.no-data { "No data yet" }
            }
        }
    }
}

/// Returns `None` if fewer than two of `points` have a value in `series`.
fn render_plot(points: &[TrafficPoint], series: &Series) -> Option<Html> {
    let start_time = points.first()?.at;
    let span_seconds = (points.last()?.at - start_time).as_seconds_f64();
    let peak = points.iter().filter_map(series.get_value).fold(0.0, f64::max);
    let to_vertex = |point: &TrafficPoint| {
        let value = (series.get_value)(point)?;
        Some(Vertex {
            x: (point.at - start_time).as_seconds_f64() / span_seconds * CHART_WIDTH,
            // The margins, 5 above and 1 below, prevent the stroke from being clipped.
            y: CHART_HEIGHT - 1.0 - value / peak.max(1e-9) * (CHART_HEIGHT - 6.0),
        })
    };
    let vertices: Vec<_> = points.iter().filter_map(to_vertex).collect();
    let [first, .., last] = vertices.as_slice() else { return None };
    let line: String = vertices.iter().map(|Vertex { x, y }| format!("{x:.1},{y:.1} ")).collect();
    let area = format!("{:.1},{CHART_HEIGHT} {line}{:.1},{CHART_HEIGHT}", first.x, last.x);
    let span_text = format_duration(span_seconds);
    let peak_text = (series.format_value)(peak);
    Some(html! {
        svg viewBox={ "0 0 " (CHART_WIDTH) " " (CHART_HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (series.title) " over the last " (span_text) ", at most " (peak_text) } {
            polygon points=(area) {}
            polyline points=(line) {}
        }
        .axis { span { "last " (span_text) } span { "peak " (peak_text) } }
    })
}

/// Formats a fractional `value` below 10 with one decimal, and any other as a rounded count.
fn format_quantity(value: f64) -> String {
    if value < 10.0 && value.fract() != 0.0 {
        format!("{value:.1}")
    } else {
        format_count(value.round() as u64)
    }
}
