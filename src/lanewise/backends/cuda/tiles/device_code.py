"""The device functions that kernels with tiles call. A place in shared memory is a distance in bytes from its start."""

_COMMON = r"""
#define LW_INLINE __device__ __forceinline__
#define LW_UNROLL _Pragma("unroll")
extern __shared__ __align__(1024) u8 shared[];

LW_INLINE u32 lw_shared(u32 place) { return (u32)__cvta_generic_to_shared(shared) + place; }
// The shuffle tells the compiler that all lanes agree.
LW_INLINE u32 lw_subgroup() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

template <class T, u32 LINES, u32 LENGTH, u32 WIDTH> struct lw_panels {
    typedef T element;
    static constexpr u32 lines = LINES, length = LENGTH, width = WIDTH;
    static LW_INLINE u32 place(u32 start, u32 line, u32 position) {
        const u32 byte = position * sizeof(T), swizzle = line % 8 * WIDTH / 8 & (WIDTH - 16);
        return start + (byte / WIDTH * LINES + line) * WIDTH + (byte % WIDTH ^ swizzle);
    }
    static LW_INLINE T* at(u32 start, u32 line, u32 position) { return (T*)(shared + place(start, line, position)); }
};

template <class T, u32 N> struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) lw_run { T of[N]; };
template <class T> LW_INLINE lw_run<T, 2> lw_row_pair(u32 start, u32 eight) {
    return ((const lw_run<T, 2>*)(shared + start) + threadIdx.x % 4)[4 * eight];
}

LW_INLINE void lw_init_ring(u32 barriers, u32 stages, u32 producers, u32 subgroups) {
    for (u32 k = 0; k < 2 * stages; k++)
        asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                     :: "r"(lw_shared(barriers + 8 * k)), "r"(k % 2 ? subgroups : producers) : "memory");
}
LW_INLINE void lw_arrive(u32 barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" :: "r"(lw_shared(barrier)) : "memory");
}
LW_INLINE void lw_release(u32 barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) lw_arrive(barrier);
}
LW_INLINE void lw_wait(u32 barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
#define LW_WAIT "try_wait"
#else
#define LW_WAIT "test_wait"
#endif
    asm volatile("{ .reg .pred p; again: mbarrier." LW_WAIT ".parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 :: "r"(lw_shared(barrier)), "r"(parity) : "memory");
}

// A subgroup's 16 rows of 16-bit elements. Each lane loads whole chunks, and then a row's four lanes swap words.
template <u32 COLUMNS>
LW_INLINE void lw_load_band(u32* words, const u16* upper, const u16* lower, u32 upper_width, u32 lower_width,
                            i32 left) {
    const u32 lane = threadIdx.x % 4;
    left += 8 * lane, upper += left, lower += left;
    uint4 chunks[COLUMNS / 16];
    LW_UNROLL for (u32 k = 0; k < COLUMNS / 16; k++) {
        const bool is_inside = left + k / 2 * 32 < (k % 2 ? lower_width : upper_width);
        chunks[k] = is_inside ? *(const uint4*)((k % 2 ? lower : upper) + k / 2 * 32) : make_uint4(0, 0, 0, 0);
    }
    LW_UNROLL for (u32 k = 0; k < COLUMNS / 16; k++) {
        u32 w[4] = {chunks[k].x, chunks[k].y, chunks[k].z, chunks[k].w};
        LW_UNROLL for (u32 bit = 1; bit < 4; bit *= 2)
            LW_UNROLL for (u32 i = 0; i < 4; i++)
                if (!(i & bit)) {
                    const u32 other = __shfl_xor_sync(~0u, lane & bit ? w[i] : w[i | bit], bit);
                    w[i] = lane & bit ? other : w[i], w[i | bit] = lane & bit ? w[i | bit] : other;
                }
        LW_UNROLL for (u32 i = 0; i < 4; i++) words[k / 2 * 8 + 2 * i + k % 2] = w[i];
    }
}

// Copies the tile at (top, left) of a matrix, with zeros outside. The barrier hears when it has arrived.
template <class P, u32 THREADS, class T>
LW_INLINE void lw_fetch_chunks(const T* matrix, u32 start, u32 barrier, u32 thread,
                               i64 top, i64 left, i64 lines, i64 length, i64 pitch) {
    constexpr u32 EACH = 16 / sizeof(T), ACROSS = P::length / EACH, CHUNKS = P::lines * ACROSS;
    const T* corner = matrix + top * pitch + left;
    const bool is_whole = top >= 0 && left >= 0 && top + P::lines <= lines && left + P::length <= length;
    if (THREADS % ACROSS == 0 && CHUNKS % THREADS == 0 && is_whole) {
        const u32 line = thread / ACROSS, position = thread % ACROSS * EACH;
        const T* from = corner + line * pitch + position;
        LW_UNROLL for (u32 k = 0; k < CHUNKS / THREADS; k++, from += THREADS / ACROSS * pitch)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :: "r"(lw_shared(P::place(start, line + k * (THREADS / ACROSS), position))), "l"(from)
                         : "memory");
    } else {
        for (u32 chunk = thread; chunk < CHUNKS; chunk += THREADS) {
            const u32 line = chunk / ACROSS, position = chunk % ACROSS * EACH;
            const bool is_inside = (u64)(top + line) < (u64)lines && (u64)(left + position) < (u64)length;
            const u32 bytes = is_inside ? (u32)min(length - left - position, (i64)EACH) * sizeof(T) : 0;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :: "r"(lw_shared(P::place(start, line, position))), "l"(corner + line * pitch + position),
                            "r"(bytes) : "memory");
        }
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(lw_shared(barrier)) : "memory");
}
"""

_BY_SUBGROUPS = r"""
// An operand of a product. `side` is a row of the left one or a column of the right one, and `k` is on the inner axis.
template <class P, bool ALONG_LINES> struct lw_operand {
    typedef typename P::element element;
    static constexpr u32 chunk = 16 / sizeof(element);
    static constexpr bool along_lines = ALONG_LINES;
    u32 start;
    LW_INLINE u32 place(u32 side, u32 k) const {
        return ALONG_LINES ? P::place(start, side, k) : P::place(start, k, side);
    }
    LW_INLINE const element* at(u32 side, u32 k) const { return (const element*)(shared + place(side, k)); }
    // 16 sides by two chunks of k, in the order of the left operand of mma.
    LW_INLINE void fragment(u32 (&r)[4], u32 band, u32 side, u32 k) const {
        const u32 lane = threadIdx.x % 32;
        if (ALONG_LINES)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                         : "r"(lw_shared(place(side + lane % 16, k + lane / 16 * chunk))));
        else if (sizeof(element) == 2)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                         : "r"(lw_shared(place(side + (lane & 8), k + lane / 16 * 8 + lane % 8))));
        else
            LW_UNROLL for (u32 i = 0; i < 4; i++) {
                union { u32 word; element parts[chunk / 4]; } both;
                LW_UNROLL for (u32 e = 0; e < chunk / 4; e++)
                    both.parts[e] = *at(side + i % 2 * 8 + lane / 4, k + i / 2 * chunk + lane % 4 * (chunk / 4) + e);
                r[i] = both.word;
            }
    }
};
template <u32 DEPTH> struct lw_in_registers {
    const u32* words;
    LW_INLINE void fragment(u32 (&r)[4], u32 band, u32 side, u32 k) const {
        LW_UNROLL for (u32 i = 0; i < 4; i++) r[i] = words[(band * DEPTH + k) / 4 + i];
    }
};

template <u32 BANDS, u32 COLUMNS, u32 DEPTH, class Mma, class S, class A, class B>
LW_INLINE void lw_multiply_fragments(S* sums, A a, B b, const u32 (&tops)[BANDS]) {
    LW_UNROLL for (u32 k = 0; k < DEPTH; k += 2 * B::chunk) {
        u32 left[BANDS][4], right[4];
        LW_UNROLL for (u32 band = 0; band < BANDS; band++) a.fragment(left[band], band, tops[band], k);
        LW_UNROLL for (u32 column = 0; column < COLUMNS; column += 16) {
            b.fragment(right, 0, column, k);
            LW_UNROLL for (u32 band = 0; band < BANDS; band++)
                LW_UNROLL for (u32 i = 0; i < 2; i++)
                    Mma::run(sums + (band * COLUMNS + column) / 2 + 4 * i, left[band], right[i], right[i + 2]);
        }
    }
}

template <u32 BANDS, u32 COLUMNS, u32 DEPTH, class A, class B>
LW_INLINE void lw_multiply_doubles(f64* sums, A a, B b, const u32 (&tops)[BANDS]) {
    const u32 lane = threadIdx.x % 32;
    LW_UNROLL for (u32 k = 0; k < DEPTH; k += 4) {
        f64 left[2 * BANDS];
        LW_UNROLL for (u32 i = 0; i < 2 * BANDS; i++) left[i] = *a.at(tops[i / 2] + i % 2 * 8 + lane / 4, k + lane % 4);
        LW_UNROLL for (u32 column = 0; column < COLUMNS; column += 8) {
            const f64 right = *b.at(column + lane / 4, k + lane % 4);
            LW_UNROLL for (u32 band = 0; band < BANDS; band++) {
                f64* d = sums + (band * COLUMNS + column) / 2;
#if __CUDA_ARCH__ >= 900
                asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                    "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                    : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
                    : "d"(left[2 * band]), "d"(left[2 * band + 1]), "d"(right));
#else
                LW_UNROLL for (u32 i = 0; i < 2; i++)
                    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                        : "+d"(d[2 * i]), "+d"(d[2 * i + 1]) : "d"(left[2 * band + i]), "d"(right));
#endif
            }
        }
    }
}

// With no tensor core: each sum takes its products in order.
LW_INLINE f32 lw_add_product(f32 a, f32 b, f32 sum) { return fmaf(a, b, sum); }
template <class S> LW_INLINE S lw_add_product(S a, S b, S sum) { return (u64)a * (u64)b + (u64)sum; }

template <u32 BANDS, u32 COLUMNS, u32 DEPTH, class S, class A, class B>
LW_INLINE void lw_multiply_elements(S* sums, A a, B b, const u32 (&tops)[BANDS]) {
    typedef typename A::element T;
    constexpr u32 RUN = A::chunk < 4 ? A::chunk : 4;
    const u32 lane = threadIdx.x % 32;
    _Pragma("unroll 1") for (u32 k = 0; k < DEPTH; k += RUN) {
        lw_run<T, RUN> left[2 * BANDS], right[2];
        LW_UNROLL for (u32 i = 0; i < 2 * BANDS; i++) {
            const u32 row = tops[i / 2] + i % 2 * 8 + lane / 4;
            if (A::along_lines) left[i] = *(const lw_run<T, RUN>*)a.at(row, k);
            else LW_UNROLL for (u32 e = 0; e < RUN; e++) left[i].of[e] = *a.at(row, k + e);
        }
        LW_UNROLL for (u32 eight = 0; eight < COLUMNS; eight += 8) {
            const u32 column = eight + lane % 4 * 2;
            if (B::along_lines)
                LW_UNROLL for (u32 j = 0; j < 2; j++) right[j] = *(const lw_run<T, RUN>*)b.at(column + j, k);
            else
                LW_UNROLL for (u32 e = 0; e < RUN; e++) {
                    const lw_run<T, 2> pair = *(const lw_run<T, 2>*)b.at(column, k + e);
                    right[0].of[e] = pair.of[0], right[1].of[e] = pair.of[1];
                }
            LW_UNROLL for (u32 e = 0; e < RUN; e++)
                LW_UNROLL for (u32 j = 0; j < 2; j++)
                    LW_UNROLL for (u32 n = 0; n < 2 * BANDS; n++) {
                        const u32 i = j ? 2 * BANDS - 1 - n : n;  // Each shares a factor with the one before it.
                        S& sum = sums[(i / 2 * COLUMNS + eight) / 2 + i % 2 * 2 + j];
                        sum = lw_add_product((S)left[i].of[e], (S)right[j].of[e], sum);
                    }
        }
    }
}
"""

_HOPPER = r"""
struct __align__(64) lw_tensor_map { u64 opaque[16]; };
template <u32 N> struct lw_tensor_maps { lw_tensor_map of[N]; };

LW_INLINE void lw_publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
LW_INLINE void lw_meet_pair() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
LW_INLINE void lw_release_in_pair(u32 barrier) {
    __syncwarp();
    if (threadIdx.x % 32 < 2)
        asm volatile("{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r]; }"
                     :: "r"(lw_shared(barrier)), "r"(threadIdx.x % 32) : "memory");
}
// Between ordinary writes to shared memory, and the tensor cores or the copy engine that read them.
LW_INLINE void lw_fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
LW_INLINE void lw_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(lw_shared(barrier)), "r"(bytes) : "memory");
}
template <u32 N>
LW_INLINE void lw_await_reads() { asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(N) : "memory"); }
// Orders the copy engine's stores with ordinary ones, both ways.
LW_INLINE void lw_await_writes() { asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async.global;" ::: "memory"); }
$BOXES

template <class P> LW_INLINE void lw_fill_panel(u32 panel, const u32* words) {
    const u32 lane = threadIdx.x % 32;
    LW_UNROLL for (u32 j = 0; j < P::width / 2; j += 16) {
        const u32* w = words + j / 4;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     :: "r"(lw_shared(P::place(panel, lane % 16, j + lane / 16 * 8))),
                        "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
    }
}

// A subgroup's 16 rows leave a panel at a time, through two panels of its own.
template <class P, class... I>
LW_INLINE void lw_send_band(const lw_tensor_map& map, const u32* words, u32 start, i32 left, I... others) {
    constexpr u32 EACH = P::width / 2;
    LW_UNROLL for (u32 column = 0; column < P::length; column += EACH) {
        const u32 panel = start + column / EACH % 2 * 2048;
        if (column == 0) lw_await_reads<0>();
        else lw_await_reads<1>();
        __syncwarp();
        lw_fill_panel<P>(panel, words + column / 4);
        lw_fence_async();
        __syncwarp();
        if (threadIdx.x % 32 == 0) lw_send_box(map, panel, left + column, others...);
    }
}

// Where rows are not aligned, the lanes store a row together. A fragment's own pairs would each touch a sector.
// `row` is the start of the band's first row, whose index is `top`, and `rows` may be stored from there on.
template <class P>
LW_INLINE void lw_write_band(const u32* words, u32 panel, u16* row, i64 pitch, i64 top, i64 rows, i64 left, i64 width) {
    constexpr u32 EACH = P::width / 2;
    const u32 lane = threadIdx.x % 32;
    const i32 first = top < -16 ? 16 : top < 0 ? -top : 0, stop = rows < 0 ? 0 : rows < 16 ? rows : 16;
    lw_await_reads<0>();
    LW_UNROLL for (u32 column = 0; column < P::length; column += EACH) {
        __syncwarp();
        lw_fill_panel<P>(panel, words + column / 4);
        __syncwarp();
        const i64 own = left + column + lane;
        const bool has_low = lane < EACH && (u64)own < (u64)width, has_high = EACH > 32 && (u64)(own + 32) < (u64)width;
        u16* to = row + first * pitch + own;
        _Pragma("unroll 8") for (i32 line = first; line < stop; line++, to += pitch) {
            if (has_low) to[0] = *(const u16*)P::at(panel, line, lane);
            if (has_high) to[32] = *(const u16*)P::at(panel, line, lane + 32);
        }
    }
}

LW_INLINE u64 lw_descriptor(u32 place, u64 layout) { return layout | (lw_shared(place) & 0x3ffff) >> 4; }
LW_INLINE void lw_wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
LW_INLINE void lw_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <u32 N>
LW_INLINE void lw_wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(N) : "memory"); }
// The compiler does not know that a wait is what defines the sums. This keeps their uses on one side of it.
template <u32 N> LW_INLINE void lw_pin(f32 (&x)[N]) {
    LW_UNROLL for (u32 i = 0; i < N; i++) asm volatile("" : "+f"(x[i]) :: "memory");
}
template <class T, u32 N> LW_INLINE void lw_pin(T (&x)[N]) {
    LW_UNROLL for (u32 i = 0; i < N; i++) asm volatile("" : "+r"(x[i]) :: "memory");
}
"""


def _boxes(rank: int) -> str:
    """The copy engine's ways, for an array with this many axes."""
    parameters = ", ".join(f"i32 c{k}" for k in range(rank))
    inputs = ", ".join(['"l"(&map)', '"r"(lw_shared(place))', *(f'"r"(c{k})' for k in range(rank))])
    box = f"[%0, {{{', '.join(f'%{k + 2}' for k in range(rank))}}}]"
    copy = f"cp.async.bulk.tensor.{rank}d"
    fetch = f"{copy}.shared::cluster.global.mbarrier::complete_tx::bytes"
    return (
        f"LW_INLINE void lw_fetch_box(const lw_tensor_map& map, u32 place, u32 barrier, {parameters}) {{\n"
        f'    asm volatile("{fetch} [%1], {box}, [%{rank + 2}];"\n'
        f'                 :: {inputs}, "r"(lw_shared(barrier)) : "memory");\n}}\n'
        f"LW_INLINE void lw_share_box(const lw_tensor_map& map, u32 place, u32 barrier, {parameters}) {{\n"
        f'    asm volatile("{fetch}.multicast::cluster [%1], {box}, [%{rank + 2}], %{rank + 3};"\n'
        f'                 :: {inputs}, "r"(lw_shared(barrier)), "h"((u16)3) : "memory");\n}}\n'
        f"LW_INLINE void lw_prefetch_box(const lw_tensor_map& map, {parameters}, u32 place = 0) {{\n"
        f'    asm volatile("cp.async.bulk.prefetch.tensor.{rank}d.L2.global {box};" :: {inputs});\n}}\n'
        f"LW_INLINE void lw_send_box(const lw_tensor_map& map, u32 place, {parameters}) {{\n"
        f'    asm volatile("{copy}.global.shared::cta.bulk_group {box}, [%1]; cp.async.bulk.commit_group;"\n'
        f'                 :: {inputs} : "memory");\n}}'
    )


def header(is_hopper: bool) -> str:
    hopper = _HOPPER.replace("$BOXES", "\n".join(map(_boxes, range(2, 6))))
    return (_COMMON + _BY_SUBGROUPS + hopper * is_hopper).strip()
