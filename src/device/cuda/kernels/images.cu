// A kernel that slides over the planes of dense images. A thread computes one element of the result.
struct Side { Word size, places, kernel, stride, padding, dilation; };

struct ImagesArgs {
    const C* x;
    C* out;
    // For `max_pool`: where in its plane each maximum first is.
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
        const C* plane = args.x + i / cols / rows * Index(args.down.size) * width;
        const Range down = covered(args.down, i / cols % rows), across = covered(args.across, i % cols);
        Index winner = down.start * width + across.start;
        C best = plane[winner];
        for (Index row = down.start; row < down.end; row++) {
#pragma unroll 1
            for (Index at = row * width + across.start; at < row * width + across.end; at++) {
                const C x = plane[at];
                if (!(best >= x) && best == best) best = x, winner = at;
            }
        }
        args.out[i] = best;
        args.winners[i] = winner;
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
                if (col < cols) sum.add(args.x[(((plane * tall + y) * wide + x) * rows + row) * cols + col]);
            }
        }
        args.out[i] = sum.value();
    }
}
