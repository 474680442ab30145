//! Kafka's text form of cluster, topic and directory ids: URL-safe base64 without padding.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, general_purpose::NO_PAD};
use uuid::Uuid;

// Java's decoder accepts padding and stray bits in the last character, and hand-made ids have them.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    NO_PAD
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn format_uuid(id: Uuid) -> String {
    BASE64.encode(id.as_bytes())
}

pub fn parse_uuid(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&BASE64.decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_have_kafkas_text_form() {
        for (id, text) in [(1, "AAAAAAAAAAAAAAAAAAAAAQ"), (u128::MAX, "_____________________w")] {
            assert_eq!(format_uuid(Uuid::from_u128(id)), text);
            assert_eq!(parse_uuid(text), Some(Uuid::from_u128(id)));
        }
    }

    #[test]
    fn padding_and_stray_bits_are_accepted_as_in_java() {
        for text in ["AAAAAAAAAAAAAAAAAAAAAQ==", "AAAAAAAAAAAAAAAAAAAAAR"] {
            assert_eq!(parse_uuid(text), Some(Uuid::from_u128(1)));
        }
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "AAAA", "/////////////////////w", &Uuid::max().to_string()] {
            assert_eq!(parse_uuid(text), None);
        }
    }
}
