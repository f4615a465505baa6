//! A lossless tokenizer that separates the identifiers in a user's SQL from literals and comments.
//!
//! Callers replace some tokens and concatenate the rest, and the result is hashed into trigger
//! names, so the tokens must reproduce the input byte for byte. The tokenizer also accepts invalid
//! SQL, which the server then rejects with its own message. The `sqlparser` crate's tokenizer
//! normalizes its tokens and rejects unterminated literals, so it meets neither requirement.

/// Splits `sql` into words, string literals, quoted identifiers, comments and single characters.
pub fn tokenize_sql(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (token, remainder) = sql.split_at(measure_first_token(sql)?);
        sql = remainder;
        Some(token)
    })
}

/// Returns the length in bytes of the first token, or `None` if `sql` is empty.
fn measure_first_token(sql: &str) -> Option<usize> {
    let measure_through = |terminator: &str| {
        sql[1..].find(terminator).map_or(sql.len(), |index| 1 + index + terminator.len())
    };
    Some(match sql.chars().next()? {
        '\'' | '"' => measure_string_literal(sql),
        '`' => measure_through("`"),
        '#' => measure_through("\n"),
        '-' if sql.starts_with("-- ") => measure_through("\n"),
        '/' if sql.starts_with("/*") => measure_through("*/"),
        character if is_word_character(character) => {
            sql.find(|character| !is_word_character(character)).unwrap_or(sql.len())
        }
        character => character.len_utf8(),
    })
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// Returns the length in bytes of the string literal at the start of `sql`. A doubled quote ends
/// one literal and starts another.
fn measure_string_literal(sql: &str) -> usize {
    let quote = sql.as_bytes()[0];
    let mut bytes = sql.bytes().enumerate().skip(1);
    while let Some((index, byte)) = bytes.next() {
        if byte == quote {
            return index + 1;
        } else if byte == b'\\' {
            bytes.next();
        }
    }
    sql.len()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn literals_identifiers_and_comments_are_single_tokens() {
        let expected =
            ["a$1", " ", "'x\\' y'", "'z'", "`b c`", "/* d */", "-", "1", "-- e\n", "# f\n", "\"é"];
        assert_eq!(tokenize_sql(&expected.concat()).collect::<Vec<_>>(), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn concatenated_tokens_equal_the_input(sql in r#"[aé$1 '"`#/*\\\n-]{0,12}"#) {
            prop_assert_eq!(tokenize_sql(&sql).take(99).collect::<String>(), sql.clone());
        }
    }
}
