//! CPU kernels, with the SIMD instruction set chosen at run time.
//!
//! This is the only `unsafe` code in the workspace, and all that it offers is safe. Every output is summed in
//! one fixed order, so a row's result depends neither on the rows beside it nor on the number of threads.
#![allow(unsafe_code)]

/// Compiles a function's loops once for each vector width. What it calls must be inlined.
macro_rules! vectorised {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$attribute])*
        $visibility fn $name($($argument: $kind),*) $(-> $result)? {
            #[inline(always)]
            fn portable($($argument: $kind),*) $(-> $result)? $body
            #[cfg(target_arch = "x86_64")]
            {
                use $crate::kernel::InstructionSet;
                #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
                fn avx512($($argument: $kind),*) $(-> $result)? { portable($($argument),*) }
                #[target_feature(enable = "avx2,fma")]
                fn avx2($($argument: $kind),*) $(-> $result)? { portable($($argument),*) }
                match InstructionSet::chosen() {
                    // SAFETY: instructions are chosen only if the processor has them.
                    InstructionSet::Avx2 => return unsafe { avx2($($argument),*) },
                    InstructionSet::Portable => {}
                    // SAFETY: as above.
                    _ => return unsafe { avx512($($argument),*) },
                }
            }
            portable($($argument),*)
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod bf16;
pub(crate) mod dense;
pub(crate) mod int8;
pub(crate) mod product;
pub(crate) mod rows;
pub(crate) mod softmax;
pub(crate) mod system;

use std::sync::LazyLock;

/// Matrices are cut into square tiles with this side, and padded with zeros to fill them.
pub(crate) const SIDE: usize = 64;
pub(crate) type Lanes = [f32; SIDE];

/// Zeroed accumulators, aligned to cache lines. A vector that straddles two lines loads half as fast.
pub(crate) struct Sums(Vec<Aligned>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Aligned(Lanes);

impl Sums {
    pub fn new(count: usize) -> Self {
        Self(vec![Aligned([0.0; SIDE]); count])
    }
}

impl std::ops::Deref for Sums {
    type Target = [Lanes];

    fn deref(&self) -> &[Lanes] {
        // SAFETY: an `Aligned` is its `Lanes`, with no padding.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

impl std::ops::DerefMut for Sums {
    fn deref_mut(&mut self) -> &mut [Lanes] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len()) }
    }
}

/// Each instruction set includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum InstructionSet {
    Portable,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
}

impl InstructionSet {
    const ALL: [Self; 5] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Avx512Vnni, Self::Avx512Bf16];

    fn chosen() -> Self {
        static CHOSEN: LazyLock<InstructionSet> = LazyLock::new(|| {
            let wanted = std::env::var("CORROBORA_KERNELS").unwrap_or_default();
            let named = InstructionSet::available().find(|it| it.name().eq_ignore_ascii_case(&wanted));
            named.or(InstructionSet::available().last()).unwrap_or(InstructionSet::Portable)
        });
        *CHOSEN
    }

    fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().take_while(|it| it.is_present())
    }

    #[cfg(target_arch = "x86_64")]
    fn is_present(self) -> bool {
        use is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            Self::Avx2 => has!("avx2") && has!("fma"),
            Self::Avx512 => has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"),
            Self::Avx512Vnni => has!("avx512vnni"),
            Self::Avx512Bf16 => has!("avx512bf16"),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn is_present(self) -> bool {
        self == Self::Portable
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX512",
            Self::Avx512Vnni => "AVX512-VNNI",
            Self::Avx512Bf16 => "AVX512-BF16",
        }
    }
}

pub(crate) fn instructions() -> &'static str {
    InstructionSet::chosen().name()
}

/// Pads up to [`SIDE`] values with zeros.
#[inline(always)]
pub(crate) fn lanes(values: &[f32]) -> Lanes {
    values.try_into().unwrap_or_else(|_| {
        let mut padded = [0.0; SIDE];
        padded[..values.len()].copy_from_slice(values);
        padded
    })
}

/// Calls `$kernel::<N>(tile, prefetch, rows, sums)` on even batches of at most six rows, whose sums just fill
/// the registers. Each batch prefetches its share of the next tile.
#[cfg(target_arch = "x86_64")]
macro_rules! in_batches {
    ($kernel:ident, $tile:expr, $next:expr, $rows:expr, $sums:expr) => {{
        let batches = $rows.len().div_ceil(6).max(1);
        let (size, share) = ($rows.len().div_ceil(batches).max(1), size_of_val($next) / batches);
        for (at, (rows, sums)) in $rows.chunks(size).zip($sums.chunks_mut(size)).enumerate() {
            let start = std::ptr::from_ref($next).cast::<i8>().wrapping_add(at * share);
            let prefetch = $crate::kernel::Prefetch { start, bytes: share };
            match rows.len() {
                1 => $kernel::<1>($tile, prefetch, rows, sums),
                2 => $kernel::<2>($tile, prefetch, rows, sums),
                3 => $kernel::<3>($tile, prefetch, rows, sums),
                4 => $kernel::<4>($tile, prefetch, rows, sums),
                5 => $kernel::<5>($tile, prefetch, rows, sums),
                _ => $kernel::<6>($tile, prefetch, rows, sums),
            }
        }
    }};
}
#[cfg(target_arch = "x86_64")]
use in_batches;

/// A range of memory that is prefetched a part at a time.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
struct Prefetch {
    start: *const i8,
    bytes: usize,
}

#[cfg(target_arch = "x86_64")]
impl Prefetch {
    /// Prefetches the next of `parts` equal parts.
    #[inline]
    #[target_feature(enable = "sse")]
    fn fetch(&mut self, parts: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(self.start);
        self.start = self.start.wrapping_add(self.bytes / parts);
    }
}

#[cfg(test)]
mod tests;
