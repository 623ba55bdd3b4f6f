// Vectors and matrices of three. A test compiles these files for the host, with ON_HOST and its own versions of this block.
#ifndef ON_HOST
#define KERNEL extern "C" __global__ void __launch_bounds__(256)
#define FUNC __device__ __forceinline__
FUNC int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
// Every thread of the block must call it.
FUNC void add_from_all(float* total, float value) {
    __shared__ float sums[8];
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
    __syncthreads();
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int k = 1; k < 8; k++) value += sums[k];
        atomicAdd(total, value);
    }
}
#endif
#define UNROLLED(i, from, to) _Pragma("unroll") for (int i = from; i < to; i++)

struct V { float x, y, z; };
struct M { V x, y, z; };  // Rows.

FUNC V operator+(V a, V b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
FUNC V operator-(V a, V b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
FUNC V operator*(float s, V a) { return {s * a.x, s * a.y, s * a.z}; }
FUNC float dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
FUNC V cross(V a, V b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }
FUNC V unit(V a) { return rsqrtf(dot(a, a)) * a; }

FUNC M operator+(M a, M b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
FUNC M operator-(M a, M b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
FUNC M operator*(float s, M a) { return {s * a.x, s * a.y, s * a.z}; }
FUNC V operator*(M a, V v) { return {dot(a.x, v), dot(a.y, v), dot(a.z, v)}; }
FUNC V operator*(V v, M a) { return v.x * a.x + v.y * a.y + v.z * a.z; }
FUNC M operator*(M a, M b) { return {a.x * b, a.y * b, a.z * b}; }
FUNC M eye(float s) { return {{s, 0, 0}, {0, s, 0}, {0, 0, s}}; }
FUNC M outer(V a, V b) { return {a.x * b, a.y * b, a.z * b}; }
FUNC M transposed(M a) { return {{a.x.x, a.y.x, a.z.x}, {a.x.y, a.y.y, a.z.y}, {a.x.z, a.y.z, a.z.z}}; }
FUNC M cofactors(M a) { return {cross(a.y, a.z), cross(a.z, a.x), cross(a.x, a.y)}; }
FUNC float det(M a) { return dot(a.x, cross(a.y, a.z)); }
FUNC float trace(M a) { return a.x.x + a.y.y + a.z.z; }

FUNC void add(V* total, V v) { atomicAdd(&total->x, v.x), atomicAdd(&total->y, v.y), atomicAdd(&total->z, v.z); }
