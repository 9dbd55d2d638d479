//! The most that an expression can come to, whatever the node's values.

use crate::limits::TEMPLATE_VALUE_BYTES;

/// What an item costs besides its own bytes, so that even an empty list has a size.
const ITEM: usize = 8;

#[derive(Clone, Copy)]
pub struct Shape {
    pub bytes: usize,
    pub is_number: bool,
    /// How many lists or mappings it has inside one another, as far as they may hold an undefined value.
    pub nesting: usize,
    /// How many values it is built on. A slice or a sum of lists keeps its operands, and reads them by recursion.
    pub depth: usize,
}

impl Shape {
    pub const NUMBER: Self = Self {
        is_number: true,
        ..Self::text(40)
    };
    /// One of the node's values, or the result of a filter.
    pub const VALUE: Self = Self::text(TEMPLATE_VALUE_BYTES);

    pub const fn text(bytes: usize) -> Self {
        Self {
            bytes,
            is_number: false,
            nesting: 0,
            depth: 0,
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            is_number: self.is_number && other.is_number,
            nesting: self.nesting.max(other.nesting),
            depth: self.depth.max(other.depth),
        }
    }

    /// Any one of these.
    pub fn any_of(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().fold(Self::NUMBER, Self::or)
    }

    /// A value of this size that is made from this one.
    pub fn derived(self, bytes: usize) -> Self {
        Self {
            bytes,
            is_number: false,
            depth: self.depth + 1,
            ..self
        }
    }

    pub fn collection(items: &[Self]) -> Self {
        let widest = items.iter().copied().fold(Self::text(0), Self::or);
        let bytes = ITEM + items.iter().map(|item| item.bytes + ITEM).sum::<usize>();
        Self {
            nesting: widest.nesting + 1,
            ..widest.derived(bytes)
        }
    }

    pub fn item(self) -> Self {
        Self {
            nesting: self.nesting.saturating_sub(1),
            ..self
        }
    }
}
