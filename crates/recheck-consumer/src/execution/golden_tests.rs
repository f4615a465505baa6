//! Fixes the reasons that the inbox stores and reports carry, and their precedence.

use std::{sync::Arc, time::Duration};

use chrono::TimeDelta;
use recheck_core::{Envelope, settings::PairSettings};

use super::transaction::check_processable;
use crate::{
    Failure,
    failure::FailureKind,
    outcome::ProcessingOutcome,
    test_support::{CREATION_TIME, create_message, create_settings, get_pair_settings},
};

fn format_decision(envelope: &Envelope, settings: &PairSettings) -> String {
    match check_processable(envelope, settings, CREATION_TIME) {
        Ok(ProcessingOutcome::Processed) => "processed".to_owned(),
        Ok(ProcessingOutcome::Skipped(Some(reason))) => format!("skipped: {}", reason.as_str()),
        Err(Failure { kind: FailureKind::Permanent(reason), .. }) => {
            format!("parked: {}", reason.as_str())
        }
        other => panic!("unexpected result {other:?}"),
    }
}

#[test]
fn reasons_have_fixed_texts_and_precedence() {
    let mut settings = Arc::unwrap_or_clone(get_pair_settings(&create_settings("", "")));
    let mut envelope = create_message("1", None).envelope;
    assert_eq!(format_decision(&envelope, &settings), "processed");
    envelope.created = CREATION_TIME - TimeDelta::days(3650);
    assert_eq!(format_decision(&envelope, &settings), "parked: too_old");
    envelope.publish_error = Some("too large".into());
    assert_eq!(format_decision(&envelope, &settings), "parked: unpublishable");
    settings.shedding.shed_after = Some(Duration::from_secs(1));
    assert_eq!(format_decision(&envelope, &settings), "skipped: shed");
    envelope.expires = Some(CREATION_TIME);
    assert_eq!(format_decision(&envelope, &settings), "skipped: expired");
    envelope.discarded = true;
    assert_eq!(format_decision(&envelope, &settings), "skipped: discarded");
}
