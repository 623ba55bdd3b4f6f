"""examples/ray_marcher.py in Warp."""

import warp as wp

EYE, SUN = wp.vec3(0.0, 1.5, -5.0), wp.vec3(0.48, 0.8, -0.36)
SKY, FLOOR = wp.vec3(0.6, 0.75, 0.95), wp.vec3(0.8, 0.8, 0.75)
BLEND, NEAR, FAR = 0.3, 0.001, 20.0


@wp.struct
class Sphere:
    centre: wp.vec3
    radius: float
    colour: wp.vec3


@wp.struct
class Ray:
    origin: wp.vec3
    direction: wp.vec3


@wp.struct
class Surface:
    distance: float
    colour: wp.vec3


@wp.func
def at(ray: Ray, t: float):
    return ray.origin + t * ray.direction


@wp.func
def nearest(spheres: wp.array[Sphere], point: wp.vec3):
    found = Surface(point.y, FLOOR)
    for k in range(spheres.shape[0]):
        sphere = spheres[k]
        gap = wp.length(point - sphere.centre) - sphere.radius - found.distance
        share = wp.clamp(0.5 - 0.5 / BLEND * gap, 0.0, 1.0)
        distance = found.distance + share * (gap - BLEND * (1.0 - share))
        found = Surface(distance, found.colour + share * (sphere.colour - found.colour))
    return found


@wp.func
def march(spheres: wp.array[Sphere], ray: Ray):
    t = float(0.0)  # noqa: UP018, since a bare literal is a constant in Warp.
    for _ in range(100):
        distance = nearest(spheres, at(ray, t)).distance
        if distance < NEAR or t > FAR:
            break
        t += distance
    return wp.min(t, FAR)


@wp.kernel
def draw(spheres: wp.array[Sphere], image: wp.array2d[wp.vec3]):
    row, column = wp.tid()
    height, width = float(image.shape[0]), float(image.shape[1])
    ray = Ray(EYE, wp.normalize(wp.vec3(float(column) - width / 2.0, height / 3.0 - float(row), height)))
    t, colour = march(spheres, ray), SKY
    if t < FAR:
        point = at(ray, t)
        surface, slopes = nearest(spheres, point), wp.vec3()
        for axis in range(3):
            slopes[axis] = nearest(spheres, point + 0.01 * wp.identity(3, float)[axis]).distance - surface.distance
        normal = wp.normalize(slopes)
        is_lit = march(spheres, Ray(point + 0.02 * normal, SUN)) == FAR
        light = 0.25 + wp.where(is_lit, 0.75 * wp.max(wp.dot(normal, SUN), 0.0), 0.0)
        colour += (1.0 - (t / FAR) * (t / FAR)) * (light * surface.colour - colour)
    image[row, column] = colour


def simulation(spheres, height, width, taped):
    """The input as Warp's array, and a function that draws the picture."""
    spheres, image = wp.array(spheres.view(Sphere.numpy_dtype()), Sphere), wp.empty((height, width), wp.vec3)

    def run():
        wp.launch(draw, image.shape, [spheres], [image])
        return (image,)

    return (spheres,), run
