// A kernel that slides over the planes of dense images. A thread computes one element of the result, and in pooling
// that of PLANES planes, which share the arithmetic of positions.
struct Side { Word size, places, kernel, stride, padding, dilation; };

struct ImagesArgs {
    const T* x;
    T* out;
    // For max pooling: where in its plane each maximum first is.
    I64* winners;
    Word len, planes;
    Side down, across;
};

struct Range { Index start, end; };

// The part of a window that is not padding.
INLINE Range covered(const Side& side, Index place) {
    const Word start = place * side.stride - side.padding, end = start + side.kernel;
    return {Index(start < 0 ? 0 : start), Index(end < side.size ? end : side.size)};
}

#define EACH_PLANE(n) _Pragma("unroll") for (int n = 0; n < PLANES; n++)

// A thread's position in planes of `height` by `width`. Planes past the last repeat the first.
struct Spot {
    Index at, y, x, plane[PLANES];

    INLINE Spot(const ImagesArgs& args, Index i, Index height, Index width) : at(i % (height * width)), y(at / width), x(at % width) {
        const Index first = i / (height * width) * PLANES;
        EACH_PLANE(n) plane[n] = first + (first + n < Index(args.planes) ? n : 0);
    }
};

KERNEL max_pool(ARGS(ImagesArgs)) {
    const Index width = Index(args.across.size), pixels = Index(args.down.size) * width;
    const Index rows = Index(args.down.places), cols = Index(args.across.places);
    EACH(i, args.len) {
        const Spot spot(args, i, rows, cols);
        const Range down = covered(args.down, spot.y), across = covered(args.across, spot.x);
        Index winner[PLANES];
        C best[PLANES];
        EACH_PLANE(n) winner[n] = down.start * width + across.start, best[n] = lowest<C>();
        for (Index row = down.start; row < down.end; row++) {
#pragma unroll 1
            for (Index at = row * width + across.start; at < row * width + across.end; at++) {
                EACH_PLANE(n) {
                    const C x = cast<C>(args.x[spot.plane[n] * pixels + at]);
                    if (!(best[n] >= x) && best[n] == best[n]) best[n] = x, winner[n] = at;
                }
            }
        }
        EACH_PLANE(n) {
            const Index to = spot.plane[n] * rows * cols + spot.at;
            args.out[to] = cast<T>(best[n]), args.winners[to] = winner[n];
        }
    }
}

// The places whose windows hold position `at` of the image.
INLINE Range covering(const Side& side, Index at) {
    const Index padded = at + Index(side.padding), kernel = Index(side.kernel), stride = Index(side.stride);
    const Index end = padded / stride + 1;
    return {padded < kernel ? 0 : (padded - kernel) / stride + 1, end < Index(side.places) ? end : Index(side.places)};
}

// Each pixel collects from the windows that it won, so no two threads write to one.
KERNEL max_pool_gradient(ARGS(ImagesArgs)) {
    const Index height = Index(args.down.size), width = Index(args.across.size);
    const Index cols = Index(args.across.places), places = Index(args.down.places) * cols;
    EACH(i, args.len) {
        const Spot spot(args, i, height, width);
        const Range down = covering(args.down, spot.y), across = covering(args.across, spot.x);
        Tally<C, PLANES> sums;
        for (Index row = down.start; row < down.end; row++) {
#pragma unroll 1
            for (Index at = row * cols + across.start; at < row * cols + across.end; at++) {
                sums.next_term();
                EACH_PLANE(n) {
                    const C share = cast<C>(args.x[spot.plane[n] * places + at]);
                    if (args.winners[spot.plane[n] * places + at] == spot.at) sums.run[n] = Add(sums.run[n], share);
                }
            }
        }
        EACH_PLANE(n) args.out[spot.plane[n] * height * width + spot.at] = cast<T>(sums.value(n));
    }
}

// The place whose window has position `at` of the image as its `tap`, or else `places` or more.
INLINE Index place_of(const Side& side, Index at, Index tap) {
    const Index reach = tap * Index(side.dilation), stride = Index(side.stride), place = (at - reach) / stride;
    return at >= reach && place * stride == at - reach ? place : Index(side.places);
}

KERNEL col2im(ARGS(ImagesArgs)) {
    const Index height = Index(args.down.size), width = Index(args.across.size);
    const Index rows = Index(args.down.places), cols = Index(args.across.places);
    const Index tall = Index(args.down.kernel), wide = Index(args.across.kernel);
    EACH(i, args.len) {
        const Index plane = i / width / height;
        Sum<C> sum;
        for (Index y = 0; y < tall; y++) {
            const Index row = place_of(args.down, i / width % height, y);
#pragma unroll 1
            for (Index x = 0; row < rows && x < wide; x++) {
                const Index col = place_of(args.across, i % width, x);
                if (col < cols) sum.add(cast<C>(args.x[(((plane * tall + y) * wide + x) * rows + row) * cols + col]));
            }
        }
        args.out[i] = cast<T>(sum.value());
    }
}
