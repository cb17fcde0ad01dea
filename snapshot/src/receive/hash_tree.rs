//! The BLAKE3 hash of a file whose blocks come in any order, and on any thread.
//!
//! BLAKE3 is a binary tree, and each block of ours is a subtree of it. Siblings are merged as
//! soon as both are there, so blocks that come roughly in order take next to no memory.

use std::collections::BTreeMap;

use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root,
};

use crate::Digest;
use crate::manifest::BLOCK;

/// The hash of one block: the costly part, which needs no other.
pub(super) struct Leaf {
    number: u64,
    of: u64,
    value: ChainingValue,
}

impl Leaf {
    /// Hashes the `block` at `offset` of a file of `size` bytes.
    pub(super) fn new(block: &[u8], offset: u64, size: u64) -> Self {
        let of = size.div_ceil(BLOCK);
        let value = match of {
            1 => blake3::hash(block).into(),
            _ => blake3::Hasher::new().set_input_offset(offset).update(block).finalize_non_root(),
        };
        Self { number: offset / BLOCK, of, value }
    }
}

/// The subtrees that wait for their siblings, by height and number.
#[derive(Debug, Default)]
pub(super) struct HashTree(BTreeMap<(u32, u64), ChainingValue>);

impl HashTree {
    /// Each block is added once. The last gives the file's hash.
    pub(super) fn add(&mut self, Leaf { mut number, of, mut value }: Leaf) -> Option<Digest> {
        let (mut height, mut width) = (0, of);
        while width > 1 {
            // The last subtree of an odd number has no sibling, and moves up as it is.
            if number ^ 1 < width {
                let Some(sibling) = self.0.remove(&(height, number ^ 1)) else {
                    self.0.insert((height, number), value);
                    return None;
                };
                let (left, right) =
                    if number % 2 == 0 { (value, sibling) } else { (sibling, value) };
                value = match width {
                    2 => merge_subtrees_root(&left, &right, Mode::Hash).into(),
                    _ => merge_subtrees_non_root(&left, &right, Mode::Hash),
                };
            }
            (number, height, width) = (number / 2, height + 1, width.div_ceil(2));
        }
        Some(value.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_in_any_order_give_the_plain_hash() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut data = vec![0; 9 * BLOCK as usize];
        rng.fill(&mut data);
        for size in (0..9).flat_map(|blocks| [blocks * BLOCK + 1, (blocks + 1) * BLOCK]) {
            let file = &data[..size as usize];
            let mut blocks: Vec<_> = file.chunks(BLOCK as usize).zip(0..).collect();
            rng.shuffle(&mut blocks);
            let mut tree = HashTree::default();
            let add = |(block, n): (_, u64)| tree.add(Leaf::new(block, n * BLOCK, size));
            let mut roots: Vec<_> = blocks.into_iter().map(add).collect();
            assert_eq!(roots.pop().unwrap().unwrap().as_bytes(), blake3::hash(file).as_bytes());
            assert!(roots.iter().all(Option::is_none) && tree.0.is_empty());
        }
    }
}
