//! Variable-length integers: seven bits in each byte, lowest first. Signed ones are zigzagged.

use bytes::BufMut;

/// Takes an integer of at most `BITS` bits from the front of `bytes`.
#[inline(always)]
fn take<const BITS: u32>(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    let mut shift = 0;
    while shift < BITS {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            let fits = BITS - shift >= 7 || byte >> (BITS - shift) == 0;
            return fits.then_some(value);
        }
        shift += 7;
    }
    None
}

#[inline(always)]
pub fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take::<32>(bytes).map(|value| value as u32)
}

#[inline(always)]
pub fn take_i32(bytes: &mut &[u8]) -> Option<i32> {
    take::<32>(bytes).map(|value| unzigzag(value) as i32)
}

#[inline(always)]
pub fn take_i64(bytes: &mut &[u8]) -> Option<i64> {
    take::<64>(bytes).map(unzigzag)
}

#[inline]
pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline]
pub fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

/// The number of bytes that [`put_signed`] writes.
#[inline]
pub fn signed_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_round_trips_in_the_predicted_size() {
        let powers = (0..63).map(|bits| 1_i64 << bits);
        for value in powers.flat_map(|n| [n - 1, n, -n, -n - 1]).chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            assert_eq!(bytes.len(), signed_bytes(value));
            assert_eq!(take_i64(&mut &bytes[..]), Some(value));
            assert_eq!(take_i32(&mut &bytes[..]), i32::try_from(value).ok());
            assert_eq!(take_i64(&mut &bytes[..bytes.len() - 1]), None);
        }
    }

    #[test]
    fn an_endless_integer_is_refused() {
        assert_eq!(take_u32(&mut &[0x80, 0x80, 0x80, 0x80, 0x80, 0][..]), None);
        assert_eq!(take_i64(&mut &[0x80; 20][..]), None);
    }
}
