// examples/material_points.py in CUDA C, with hand-written adjoints. It follows vectors.cuh.
constexpr float DT = 0.002f, MU = 3000, LAMBDA = 3000, GRAVITY = -100;

#define FOR_NODES UNROLLED(i, 0, 3) UNROLLED(j, 0, 3) UNROLLED(k, 0, 3)

FUNC float spline(int i, float f) {
    return i == 0 ? 0.5f * (1.5f - f) * (1.5f - f) : i == 1 ? 0.75f - (f - 1) * (f - 1) : 0.5f * (f - 0.5f) * (f - 0.5f);
}
FUNC float slope(int i, float f) { return i == 0 ? f - 1.5f : i == 1 ? 2 - 2 * f : f - 0.5f; }

struct Node { int index; float weight; V offset, slopes; };

FUNC Node node_near(V position, int i, int j, int k, int cells) {
    int bi = position.x - 0.5f, bj = position.y - 0.5f, bk = position.z - 0.5f;
    V f = position - V{float(bi), float(bj), float(bk)}, w = {spline(i, f.x), spline(j, f.y), spline(k, f.z)};
    V slopes = {slope(i, f.x) * w.y * w.z, w.x * slope(j, f.y) * w.z, w.x * w.y * slope(k, f.z)};
    return {((bi + i) * cells + bj + j) * cells + bk + k, w.x * w.y * w.z, V{float(i), float(j), float(k)} - f, slopes};
}

// Turns p and q until they are orthogonal, and v and w with them.
FUNC void turn(V& p, V& q, V& v, V& w) {
    float gap = dot(q, q) - dot(p, p), overlap = 2 * dot(p, q);
    float c = fabsf(gap) + sqrtf(gap * gap + overlap * overlap) + 1e-15f, s = gap < 0 ? -overlap : overlap;
    float scale = rsqrtf(c * c + s * s);
    c *= scale, s *= scale;
    V new_p = c * p - s * q, new_v = c * v - s * w;
    q = c * q + s * p, w = c * w + s * v, p = new_p, v = new_v;
}

// U @ Vh of the singular value decomposition, by one-sided Jacobi sweeps.
FUNC M rotation(M F) {
    M b = transposed(F), vh = eye(1);
    UNROLLED(sweep, 0, 4) turn(b.x, b.y, vh.x, vh.y), turn(b.x, b.z, vh.x, vh.z), turn(b.y, b.z, vh.y, vh.z);
    return transposed({unit(b.x), unit(b.y), unit(b.z)}) * vh;
}

FUNC M affine_of(M C, M F, M R) {
    float J = det(F);
    return C - 4 * DT * (2 * MU * ((F - R) * transposed(F)) + eye(LAMBDA * J * (J - 1)));
}

KERNEL to_grid(const V* x, const V* v, const M* C, const M* F, M* F_next, V* momentum, float* mass, int count, int cells) {
    int p = thread();
    if (p >= count) return;
    V position = x[p], speed = v[p];
    M strained = (eye(1) + DT * C[p]) * F[p], affine = affine_of(C[p], strained, rotation(strained));
    F_next[p] = strained;
    FOR_NODES {
        Node node = node_near(position, i, j, k, cells);
        add(momentum + node.index, node.weight * (speed + affine * node.offset));
        atomicAdd(mass + node.index, node.weight);
    }
}

// On entry dx and dF are the gradients of the position that to_particles read, and of F_next.
KERNEL to_grid_back(const V* x, const V* v, const M* C, const M* F, const V* __restrict__ dmomentum,
                    const float* __restrict__ dmass, V* dx, V* dv, M* dC, M* dF, int count, int cells) {
    int p = thread();
    if (p >= count) return;
    V position = x[p], speed = v[p], dposition = dx[p], dspeed = {};
    M stretch = eye(1) + DT * C[p], before = F[p], strained = stretch * before, R = rotation(strained);
    M affine = affine_of(C[p], strained, R), daffine = {};
    FOR_NODES {
        Node node = node_near(position, i, j, k, cells);
        V g = dmomentum[node.index];
        dposition = dposition + (dot(g, speed + affine * node.offset) + dmass[node.index]) * node.slopes;
        dspeed = dspeed + node.weight * g, daffine = daffine + outer(node.weight * g, node.offset);
    }
    // R turns by the w that solves (trace(S) - S) w = axis(R.T dF - dF.T R), where S = R.T F.
    M dstress = -4 * DT * daffine, ddifference = 2 * MU * (dstress * strained);
    M S = transposed(R) * strained, K = eye(trace(S)) - S, B = transposed(R) * ddifference;
    V w = 1 / det(K) * (cofactors(K) * V{B.z.y - B.y.z, B.x.z - B.z.x, B.y.x - B.x.y});
    M dstrained = dF[p] + ddifference - R * M{{0, -w.z, w.y}, {w.z, 0, -w.x}, {-w.y, w.x, 0}}
        + 2 * MU * (transposed(dstress) * (strained - R))
        + LAMBDA * (2 * det(strained) - 1) * trace(dstress) * cofactors(strained);
    dx[p] = dposition - dspeed * affine, dv[p] = dspeed;
    dC[p] = daffine + DT * (dstrained * transposed(before)), dF[p] = transposed(stretch) * dstrained;
}

FUNC bool is_stopped(float u, int node, int cells) { return (node < 3 && u < 0) || (node >= cells - 3 && u > 0); }

// `kept`, with zeros where a wall stops the node's velocity.
FUNC V walled(V kept, V u, int node, int cells) {
    return {is_stopped(u.x, node / cells / cells, cells) ? 0 : kept.x, is_stopped(u.y, node / cells % cells, cells) ? 0 : kept.y,
            is_stopped(u.z, node % cells, cells) ? 0 : kept.z};
}

KERNEL on_grid(const V* momentum, const float* mass, V* velocity, int cells) {
    int node = thread();
    if (node >= cells * cells * cells) return;
    V u = mass[node] > 1e-10f ? 1 / mass[node] * momentum[node] + V{0, 0, DT * GRAVITY} : V{};
    velocity[node] = walled(u, u, node, cells);
}

// `gradient` is the velocity's on entry, and the momentum's on exit.
KERNEL on_grid_back(const V* momentum, const float* mass, V* gradient, float* dmass, int cells) {
    int node = thread();
    if (node >= cells * cells * cells) return;
    float share = mass[node] > 1e-10f ? 1 / mass[node] : 0;
    V u = share * momentum[node], g = share * walled(gradient[node], u + V{0, 0, DT * GRAVITY}, node, cells);
    gradient[node] = g, dmass[node] = -dot(g, u);
}

KERNEL to_particles(const V* __restrict__ velocity, const V* x, V* x_next, V* v_next, M* C_next, int count, int cells) {
    int p = thread();
    if (p >= count) return;
    V position = x[p], mean = {};
    M moment = {};
    FOR_NODES {
        Node node = node_near(position, i, j, k, cells);
        V u = node.weight * velocity[node.index];
        mean = mean + u, moment = moment + outer(u, node.offset);
    }
    x_next[p] = position + DT * mean, v_next[p] = mean, C_next[p] = 4 * moment;
}

KERNEL to_particles_back(const V* __restrict__ velocity, const V* x, V* dx, const V* dv, const M* dC, V* dvelocity,
                         int count, int cells) {
    int p = thread();
    if (p >= count) return;
    V position = x[p], dposition = dx[p], dmean = dv[p] + DT * dposition;
    M dmoment = 4 * dC[p];
    FOR_NODES {
        Node node = node_near(position, i, j, k, cells);
        V u = velocity[node.index], g = dmean + dmoment * node.offset;
        add(dvelocity + node.index, node.weight * g);
        dposition = dposition + dot(u, g) * node.slopes - node.weight * (u * dmoment);
    }
    dx[p] = dposition;
}
