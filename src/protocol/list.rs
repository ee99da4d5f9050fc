//! Lists of a table's items, linked through the items themselves. An item is in one list at most.

const END: u32 = u32::MAX;

/// An item's link to the next in its list.
#[derive(Clone, Copy, Debug)]
pub struct Next(u32);

impl Next {
    pub const NONE: Self = Self(END);
}

pub trait Listed {
    fn next(&mut self) -> &mut Next;
}

#[derive(Clone, Copy)]
pub struct List {
    first: u32,
    last: u32,
}

impl List {
    pub const EMPTY: Self = Self { first: END, last: END };

    /// All of `items`, in their order.
    pub fn of(items: &mut [impl Listed]) -> Self {
        let mut list = Self::EMPTY;
        (0..items.len()).for_each(|index| list.push_back(items, index));
        list
    }

    pub fn first(self) -> Option<usize> {
        (self.first != END).then_some(self.first as usize)
    }

    pub fn is_empty(self) -> bool {
        self.first == END
    }

    pub fn push_back(&mut self, items: &mut [impl Listed], index: usize) {
        *items[index].next() = Next::NONE;
        if self.is_empty() {
            self.first = index as u32;
        } else {
            *items[self.last as usize].next() = Next(index as u32);
        }
        self.last = index as u32;
    }

    pub fn push_front(&mut self, items: &mut [impl Listed], index: usize) {
        *items[index].next() = Next(self.first);
        if self.is_empty() {
            self.last = index as u32;
        }
        self.first = index as u32;
    }

    pub fn pop_front(&mut self, items: &mut [impl Listed]) -> Option<usize> {
        let index = self.first as usize;
        // No table is long enough to have an item at `END`.
        self.first = items.get_mut(index)?.next().0;
        Some(index)
    }

    /// Takes out `index`, wherever it stands.
    pub fn remove(&mut self, items: &mut [impl Listed], index: usize) {
        let mut all = core::mem::replace(self, Self::EMPTY);
        while let Some(other) = all.pop_front(items) {
            if other != index {
                self.push_back(items, other);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Listed for Next {
        fn next(&mut self) -> &mut Next {
            self
        }
    }

    #[test]
    fn items_come_out_in_order() {
        let mut items = [Next::NONE; 4];
        let mut list = List::of(&mut items[..3]);
        list.remove(&mut items, 2);
        list.push_front(&mut items, 3);
        list.push_back(&mut items, 2);
        let order = [(); 5].map(|()| list.pop_front(&mut items));
        assert_eq!(order, [Some(3), Some(0), Some(1), Some(2), None]);
    }
}
