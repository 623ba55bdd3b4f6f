// examples/cloth.py in CUDA C, with a hand-written adjoint. It follows vectors.cuh.
constexpr float DT = 0.004f, SPACING = 0.0625f, GRAVITY = -9.8f;

#define FOR_NEIGHBOURS UNROLLED(di, -1, 2) UNROLLED(dj, -1, 2) \
    if ((di || dj) && 0 <= i + di && i + di < n && 0 <= j + dj && j + dj < n)

FUNC bool is_pinned(int p, int n) { return p == 0 || p == n - 1; }
FUNC float rest(int di, int dj) { return di && dj ? SPACING * 1.41421356f : SPACING; }

KERNEL step(const V* __restrict__ x, const V* __restrict__ v, const float* __restrict__ material, V* x_next, V* v_next, int n) {
    int p = thread(), i = p / n, j = p % n;
    if (i >= n) return;
    V here = x[p], force = V{0, 0, GRAVITY} - material[1] * v[p];
    FOR_NEIGHBOURS {
        V d = x[p + di * n + dj] - here;
        force = force + material[0] * (1 - rest(di, dj) * rsqrtf(dot(d, d))) * d;
    }
    V velocity = is_pinned(p, n) ? V{} : v[p] + DT * force;
    x_next[p] = here + DT * velocity, v_next[p] = velocity;
}

// A spring's Jacobian is symmetric, so each particle gathers its gradient, with no atomics.
KERNEL step_back(const V* __restrict__ x, const V* __restrict__ v, const float* __restrict__ material,
                 const V* __restrict__ dx_next, const V* __restrict__ dv_next, V* dx, V* dv, float* dmaterial, int n) {
    int p = thread(), i = p / n, j = p % n;
    float dstiffness = 0, ddrag = 0;
    if (i < n) {
        V here = x[p], pull = {}, spread = {}, dvelocity = is_pinned(p, n) ? V{} : dv_next[p] + DT * dx_next[p];
        FOR_NEIGHBOURS {
            int q = p + di * n + dj;
            V d = x[q] - here, g = (is_pinned(q, n) ? V{} : dv_next[q] + DT * dx_next[q]) - dvelocity;
            float closeness = rsqrtf(dot(d, d)), slack = rest(di, dj) * closeness;
            pull = pull + (1 - slack) * d;
            spread = spread + (1 - slack) * g + slack * closeness * closeness * dot(d, g) * d;
        }
        dx[p] = dx_next[p] + DT * material[0] * spread, dv[p] = (1 - DT * material[1]) * dvelocity;
        dstiffness = DT * dot(dvelocity, pull), ddrag = -DT * dot(dvelocity, v[p]);
    }
    add_from_all(dmaterial, dstiffness), add_from_all(dmaterial + 1, ddrag);
}
