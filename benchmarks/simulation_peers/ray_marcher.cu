// examples/ray_marcher.py in CUDA C. It follows vectors.cuh.
constexpr float BLEND = 0.3f, NEAR = 0.001f, FAR = 20;

struct Sphere { V centre; float radius; V colour; };
struct Surface { float distance; V colour; };
struct Ray {
    V origin, direction;
    FUNC V at(float t) const { return origin + t * direction; }
};

FUNC Surface nearest(const Sphere* spheres, int count, V point) {
    Surface found = {point.y, {0.8f, 0.8f, 0.75f}};
    for (int k = 0; k < count; k++) {
        V d = point - spheres[k].centre;
        float gap = sqrtf(dot(d, d)) - spheres[k].radius - found.distance;
        float share = fminf(fmaxf(0.5f - 0.5f / BLEND * gap, 0), 1);
        found = {found.distance + share * (gap - BLEND * (1 - share)), found.colour + share * (spheres[k].colour - found.colour)};
    }
    return found;
}

FUNC float march(const Sphere* spheres, int count, Ray ray) {
    float t = 0;
    for (int step = 0; step < 100; step++) {
        float distance = nearest(spheres, count, ray.at(t)).distance;
        if (distance < NEAR || t > FAR) break;
        t += distance;
    }
    return fminf(t, FAR);
}

KERNEL draw(const Sphere* __restrict__ spheres, V* image, int count, int height, int width) {
    int pixel = thread(), row = pixel / width, column = pixel % width;
    if (row >= height) return;
    V sun = {0.48f, 0.8f, -0.36f}, colour = {0.6f, 0.75f, 0.95f};
    Ray ray = {{0, 1.5f, -5}, unit({column - width / 2.0f, height / 3.0f - row, float(height)})};
    float t = march(spheres, count, ray);
    if (t < FAR) {
        V point = ray.at(t);
        Surface surface = nearest(spheres, count, point);
        V normal = unit({nearest(spheres, count, point + V{0.01f, 0, 0}).distance - surface.distance,
                         nearest(spheres, count, point + V{0, 0.01f, 0}).distance - surface.distance,
                         nearest(spheres, count, point + V{0, 0, 0.01f}).distance - surface.distance});
        bool is_lit = march(spheres, count, {point + 0.02f * normal, sun}) == FAR;
        float light = 0.25f + (is_lit ? 0.75f * fmaxf(dot(normal, sun), 0) : 0);
        colour = colour + (1 - (t / FAR) * (t / FAR)) * (light * surface.colour - colour);
    }
    image[pixel] = colour;
}
