//! Renders the README's throughput chart.

use crate::report::CaseResult;

const ROW_HEIGHT: usize = 26;
const MAX_BAR_WIDTH: f64 = 420.0;

/// Renders one bar per case, sorted by descending rate. The colours are legible on both light and
/// dark backgrounds.
pub(crate) fn render_svg(results: &[CaseResult]) -> String {
    let mut results: Vec<_> = results.iter().collect();
    results.sort_by(|left, right| right.get_median_rate().total_cmp(&left.get_median_rate()));
    let max_rate = results.first().map_or(1.0, |result| result.get_median_rate());
    let bars: String = results
        .iter()
        .enumerate()
        .map(|(index, result)| render_bar(index, result, max_rate))
        .collect();
    let height = (results.len() + 1) * ROW_HEIGHT + 12;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{height}" font-family="sans-serif" font-size="14" fill="#747d88">
<title>Messages a second</title>
<text x="200" y="18" font-weight="bold">Messages a second</text>
{bars}</svg>
"##
    )
}

fn render_bar(index: usize, result: &CaseResult, max_rate: f64) -> String {
    let name = result.case.name;
    let rate = result.get_median_rate();
    let top = (index + 1) * ROW_HEIGHT + 8;
    let width = rate / max_rate * MAX_BAR_WIDTH;
    let label_x = width + 8.0;
    let colour = if result.case.is_recheck() { "#2f81f7" } else { "#9198a1" };
    format!(
        r#"<g transform="translate(200 {top})"><text x="-8" y="14" text-anchor="end">{name}</text><rect width="{width:.0}" height="18" rx="3" fill="{colour}"/><text x="{label_x:.0}" y="14">{rate:.0}</text></g>
"#
    )
}
