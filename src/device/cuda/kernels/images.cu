// A kernel that slides over the planes of dense images. A thread computes one element of the result.
struct Side { Word size, places, kernel, stride, padding, dilation; };

struct ImagesArgs {
    const T* x;
    T* out;
    // For max pooling: where in its plane each maximum first is.
    I64* winners;
    Word len;
    Side down, across;
};

struct Range { Index start, end; };

// The part of a window that is not padding.
INLINE Range covered(const Side& side, Index place) {
    const Word start = place * side.stride - side.padding, end = start + side.kernel;
    return {Index(start < 0 ? 0 : start), Index(end < side.size ? end : side.size)};
}

KERNEL max_pool(ARGS(ImagesArgs)) {
    const Index width = Index(args.across.size), rows = Index(args.down.places), cols = Index(args.across.places);
    EACH(i, args.len) {
        const T* plane = args.x + i / cols / rows * Index(args.down.size) * width;
        const Range down = covered(args.down, i / cols % rows), across = covered(args.across, i % cols);
        Index winner = down.start * width + across.start;
        C best = cast<C>(plane[winner]);
        for (Index row = down.start; row < down.end; row++) {
#pragma unroll 1
            for (Index at = row * width + across.start; at < row * width + across.end; at++) {
                const C x = cast<C>(plane[at]);
                if (!(best >= x) && best == best) best = x, winner = at;
            }
        }
        args.out[i] = cast<T>(best);
        args.winners[i] = winner;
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
    const Index width = Index(args.across.size), pixels = Index(args.down.size) * width, cols = Index(args.across.places);
    EACH(i, args.len) {
        const Index plane = i / pixels, pixel = i - plane * pixels, y = pixel / width, first = plane * Index(args.down.places) * cols;
        const Range down = covering(args.down, y), across = covering(args.across, pixel - y * width);
        Sum<C> sum;
        for (Index row = down.start; row < down.end; row++) {
#pragma unroll 1
            for (Index at = first + row * cols + across.start; at < first + row * cols + across.end; at++) {
                if (args.winners[at] == pixel) sum.add(cast<C>(args.x[at]));
            }
        }
        args.out[i] = cast<T>(sum.value());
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
