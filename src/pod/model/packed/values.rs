//! How numbers, text, times and collections are packed.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::collections::BTreeMap;

pub(super) trait Pack {
    fn pack(&self, bytes: &mut Vec<u8>);

    /// Takes a value off the front of `bytes`. They came from `pack`, so it has no error to give.
    fn unpack(bytes: &mut &[u8]) -> Self;
}

/// Seven bits a byte, the lowest first. The eighth says that another byte follows.
impl Pack for u64 {
    fn pack(&self, bytes: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let (mut number, mut shift) = (0, 0);
        while let Some(&byte) = bytes.split_off_first() {
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
            shift += 7;
        }
        number
    }
}

/// A negative number takes ten bytes, and is rare.
macro_rules! pack_as_u64 {
    ($($number:ty),*) => {$(
        impl Pack for $number {
            fn pack(&self, bytes: &mut Vec<u8>) {
                (*self as u64).pack(bytes);
            }

            fn unpack(bytes: &mut &[u8]) -> Self {
                u64::unpack(bytes) as Self
            }
        }
    )*};
}

pack_as_u64!(usize, i32, i64);

impl Pack for bool {
    fn pack(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        bytes.split_off_first() == Some(&1)
    }
}

impl Pack for String {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        bytes.extend_from_slice(self.as_bytes());
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let length = usize::unpack(bytes);
        let text = bytes.split_off(..length).unwrap_or_default();
        str::from_utf8(text).unwrap_or_default().to_owned()
    }
}

impl Pack for Quantity {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.0.pack(bytes);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        Self(String::unpack(bytes))
    }
}

impl Pack for Time {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.0.as_second().pack(bytes);
        self.0.subsec_nanosecond().pack(bytes);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let second = i64::unpack(bytes);
        Self(Timestamp::new(second, i32::unpack(bytes)).unwrap_or_default())
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.is_some().pack(bytes);
        self.iter().for_each(|value| value.pack(bytes));
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        bool::unpack(bytes).then(|| T::unpack(bytes))
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        self.iter().for_each(|item| item.pack(bytes));
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        (0..usize::unpack(bytes)).map(|_| T::unpack(bytes)).collect()
    }
}

impl<T: Pack> Pack for BTreeMap<String, T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        for (name, value) in self {
            name.pack(bytes);
            value.pack(bytes);
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let mut map = Self::new();
        for _ in 0..usize::unpack(bytes) {
            map.insert(String::unpack(bytes), T::unpack(bytes));
        }
        map
    }
}
