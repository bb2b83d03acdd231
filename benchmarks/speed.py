"""Time indexing and search against peers in the same process.

python benchmarks/speed.py IMAGES_DIR... [--images N] [--cache DIR]

The collection is N distinct 512x288 JPEGs: seeded crops, scales and colour shifts of the given
images. Queries are objects in further such pictures, which are not in the collection. Each time is
a median with its 95th percentile, on one thread unless said. The last line is JSON.

--learned also times that method, on N_LEARNED images, and a job with a trained network. --repeat
also searches that many copies of the index, first from the disk and then from memory.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads

import gc
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import faiss
import higra
import imageio.v3 as iio
import numpy as np
from common.console import argument_parser
from common.speed_inputs import NUCLEI_PER_FIELD, make_fields, make_pictures, make_queries
from repeated_index import evict, repeat_index
from skimage.segmentation import slic
from watershed import otsu_watershed

from napari_bpt_retrieval import Collection, SearchSettings, warm_up
from napari_bpt_retrieval.engine.index import runner
from napari_bpt_retrieval.engine.models import Sam, devices, network

N_TIMED, N_CLASSIC, N_LEARNED, N_FIELDS, N_TRAINED = 200, 250, 64, 210, 1000
RATIOS = {}


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def timed(what, action, cases):
    """Print and return the median time of `action` over `cases`, after one run to warm up."""
    action(cases[0])
    times = [seconds(action, case) for case in cases]
    median, slow = np.percentile(times, [50, 95])
    print(f"{what:<48}{1000 * median:>10.1f} ms{1000 * slow:>10.1f} ms", flush=True)
    return median


def higra_tree(file):
    image = iio.imread(file)
    pixels = higra.get_4_adjacency_graph(image.shape[:2])
    graph = higra.make_region_adjacency_graph_from_labelisation(pixels, slic(image, 400))
    means = higra.rag_accumulate_on_vertices(graph, higra.Accumulators.mean, image.astype(float))
    higra.binary_partition_tree_ward_linkage(graph, means, higra.attribute_vertex_area(graph))


def linked(files, folder):
    folder.mkdir(exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            (folder / file.name).hardlink_to(file)
    return folder


def time_indexing(files, work):
    folder = linked(files[:N_TIMED], work / "timed")
    peer = timed("slic + Higra's tree, an image", higra_tree, files[:20])

    def build(method, workers):
        Collection.build(folder, method=method, rebuild=True, workers=workers)

    one = timed(f"indexing {N_TIMED} images", lambda _: build("default", 1), range(3))
    two = timed("  on two threads", lambda _: build("default", 2), range(3))
    classic = timed("  by the classic method", lambda _: build("classic", 1), range(1))
    RATIOS["index_vs_higra"] = one / N_TIMED / peer
    RATIOS["two_thread_speedup"] = one / two
    RATIOS["classic_index_vs_higra"] = classic / N_TIMED / peer


def time_faiss(n_images):
    rng, flat = np.random.default_rng(0), faiss.IndexFlatL2(64)
    flat.add(np.resize(rng.random((80_000, 64), np.float32), (800 * n_images, 64)))
    vectors = rng.random((10, 1, 64), np.float32)
    return timed("FAISS IndexFlatL2, top 20", lambda vector: flat.search(vector, 20), vectors)


def searcher(collection, **settings):
    def search(query):
        results = collection.search(*query, settings=SearchSettings(**settings))
        if not results.proven:
            raise RuntimeError("a search reached the limit on steps")
        return results

    return search


def timed_described(collection, queries):
    """Time searches whose query has been described before, as after moving a slider."""
    requests = [collection.search(*query).request for query in queries]
    return timed("  its query already described", collection.run, requests)


def read_scanned_columns(collection):
    scanned = {each.name for each in collection.method.descriptors if each.weight}
    scanned, size = scanned | {"node.kind", "shape.unseen"}, 0
    for segment in collection.index.segments:
        for name in segment.array_names:
            if name in scanned:
                values = segment.array(name).reshape(-1).view(np.uint8)
                values[: len(values) // 8 * 8].view(np.uint64).sum()
                size += len(values)
    return size


def verdicts(results, count):
    return [hit.mark(1 if hit.probability > 0.5 else -1) for hit in results.questions(count)]


def time_search(collection, queries):
    peer, search = time_faiss(len(collection)), searcher(collection)
    one = timed("search, one region", search, queries[1])
    RATIOS["search_vs_faiss"] = one / peer
    reading = timed("reading the scanned columns", read_scanned_columns, [collection] * 5)
    RATIOS["search_vs_reading"] = one / reading
    for key, count, settings in [
        ("three_regions_vs_faiss", 3, {}),
        ("three_regions_24_rotations_vs_faiss", 3, {"rotations": 24}),
        ("structure_half_vs_faiss", 3, {"structure_weight": 0.5}),
        ("structure_one_vs_faiss", 3, {"structure_weight": 1}),
        ("eight_regions_vs_faiss", 8, {}),
    ]:
        cases = queries[count][: 2 if "one" in key or count == 8 else None]  # these take long
        what = f"search, {count} regions {settings or ''}"
        one_thread = timed(what, searcher(collection, **settings), cases)
        RATIOS[key] = one_thread / peer
        with mock.patch.object(runner, "MOST_THREADS", 2):
            two_threads = timed("  on two threads", searcher(collection, **settings), cases)
        RATIOS[key.replace("vs_faiss", "two_thread_speedup")] = one_thread / two_threads
    marked = [(each := search(query), verdicts(each, 30)) for query in queries[1]]
    refine = timed(
        "30 marks, and the next questions", lambda m: m[0].refine(marks=m[1]).questions(10), marked
    )
    RATIOS["refine_vs_search"] = refine / one
    hits = [hit for query in queries[1] for hit in search(query)[:1]]
    RATIOS["first_mask_ms"] = 1000 * timed("a search's first mask", lambda hit: hit.mask(), hits)
    return one


def time_copies(collection, times, queries, work):
    index_dir = repeat_index(collection.index, work / "many", times).index_dir
    gc.collect()
    evict(index_dir)
    many = Collection.open(index_dir)
    RATIOS["copies_cold_s"] = seconds(searcher(many), queries[0])
    RATIOS["copies_warm_s"] = timed(f"{len(many)} images, in real copies", searcher(many), queries)
    RATIOS["memory_after_copies_mb"] = private_memory_mb()
    RATIOS["scanned_kb_per_image"] = read_scanned_columns(collection) / len(collection) / 1000
    shutil.rmtree(work / "many")


def time_counting(work):
    fields, labels = make_fields(work / "fields", N_FIELDS)
    collection = Collection.build(work / "fields")
    counts = []

    def count(_):
        hits = collection.search(fields[0], labels == labels.max(), top=1).found()
        counts.append(sum(hit.crop().any() for hit in hits))

    peer = timed("Otsu and watershed, a field", otsu_watershed, [*map(iio.imread, fields[:20])])
    RATIOS["found_vs_watershed"] = timed("found(), with masks", count, [0]) / (peer * N_FIELDS)
    RATIOS["found_share"] = counts[-1] / (N_FIELDS * NUCLEI_PER_FIELD)


def time_command_line(folder, query, work):
    iio.imwrite(work / "query.png", query[0])
    iio.imwrite(work / "labels.png", query[1])
    command = [Path(sys.executable).with_name("bpt-retrieval"), "search", folder, "--json"]
    command += [work / "query.png", work / "labels.png"]

    def run(arguments, **variables):
        subprocess.run(arguments, check=True, capture_output=True, env=os.environ | variables)

    RATIOS["open_s"] = timed("opening the index", Collection.open, [folder] * 5)
    RATIOS["command_s"] = timed("bpt-retrieval search, in all", run, [command] * 3)
    compiling = [sys.executable, "-c", "import napari_bpt_retrieval as b; b.warm_up()"]
    with tempfile.TemporaryDirectory() as empty:
        RATIOS["first_run_s"] = seconds(lambda: run(compiling, NUMBA_CACHE_DIR=empty))


def time_sam():
    import torch
    from transformers import Sam2Model

    torch.set_num_threads(1)
    encoder = Sam2Model.from_pretrained(Sam.default_name).vision_encoder
    with torch.inference_mode():
        return timed("SAM 2.1 tiny's encoder", encoder, [torch.rand(1, 3, 1024, 1024)])


def time_trained_job(work, peer):
    """Index, train on one checked field, and find. The network is used whatever it has earned."""
    fields, labels = make_fields(work / "job", N_TRAINED)
    start = time.perf_counter()
    collection = Collection.build(work / "job", rebuild=True)
    results = collection.search(fields[0], labels == labels.max(), top=1)
    results = results.check(fields[0], labels).train()
    trusted = {name: own._replace(trust=0.7) for name, own in results.network.classes.items()}
    hits = results.rerun(network=replace(results.network, classes=trusted)).found()
    count, own = sum(hit.crop().any() for hit in hits), time.perf_counter() - start
    print(
        f"{'indexing, training and finding, for each field':<48}{1000 * own / N_TRAINED:>10.1f} ms"
    )
    RATIOS["trained_job_vs_sam"] = own / (peer * N_TRAINED)
    RATIOS["trained_share"] = count / (N_TRAINED * NUCLEI_PER_FIELD)


def time_learned_indexing(files, work, peer):
    from napari_bpt_retrieval.engine.models import quantized  # it imports PyTorch

    folder = work / "square"
    folder.mkdir(exist_ok=True)
    for top, bottom in zip(files[:4], files[4:], strict=False):
        iio.imwrite(folder / top.name, np.vstack([iio.imread(top), iio.imread(bottom)])[:512])

    def build(_):
        return Collection.build(folder, method="learned", rebuild=True, workers=1)

    own = timed("learned, indexing four images of 512 x 512", build, [0]) / 4
    RATIOS["learned_kb_per_image"] = Collection.open(folder).info().size_bytes / 4000
    RATIOS["learned_index_vs_sam"] = own / peer
    # As on laptops with VNNI but no bfloat16, and on those with neither.
    for kind, can_quantize in {"8_bit": quantized.can_quantize, "float32": bool}.items():
        network._load.cache_clear()
        with (
            mock.patch.object(devices, "_processor_has_bfloat16", bool),
            mock.patch.object(quantized, "can_quantize", can_quantize),
        ):
            RATIOS[f"learned_{kind}_index_vs_sam"] = timed(f"  in {kind}", build, [0]) / 4 / peer


def time_learned_search(files, queries, work):
    """The queries' pictures are indexed, so the networks do not run."""
    folder, times = linked(files[:N_LEARNED], work / "learned"), {}
    for number, (image, _) in enumerate(queries):
        iio.imwrite(folder / f"query-{number}.png", image)
    for method in ("default", "learned"):
        collection = Collection.build(folder, work / f"{method}-index", method)
        many = Collection(repeat_index(collection.index, work / f"many-{method}", 30))
        times[method] = timed(f"{method}, {len(many)} images, in copies", searcher(many), queries)
        shutil.rmtree(work / f"many-{method}")
    RATIOS["learned_search_vs_default"] = times["learned"] / times["default"]
    RATIOS["memory_after_learned_mb"] = private_memory_mb()


def private_memory_mb():
    """Resident memory outside the page cache, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines() if sys.platform == "linux" else []
    return next((int(line.split()[1]) / 1024 for line in lines if "RssAnon" in line), np.nan)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--cache", type=Path, help="keep the pictures and their index here")
    parser.add_argument("--learned", action="store_true")
    parser.add_argument("--repeat", type=int)
    args = parser.parse_args()
    sources = sorted(f for d in args.folders for f in d.rglob("*") if f.suffix in (".jpg", ".png"))
    with tempfile.TemporaryDirectory() as scratch:
        work = args.cache or Path(scratch)
        warm_up()
        files = make_pictures(sources, work / "all", args.images)
        collection = Collection.build(work / "all")
        RATIOS["memory_after_indexing_mb"] = private_memory_mb()
        RATIOS["kb_per_image"] = collection.info().size_bytes / len(collection) / 1000
        queries = {n: make_queries(sources, collection, n, 20 if n == 1 else 8) for n in (1, 3, 8)}
        print(f"{len(collection)} images{'median':>47}{'95%':>13}")
        time_indexing(files, work)
        runner.MOST_THREADS = 1
        whole = time_search(collection, queries)
        RATIOS["memory_after_search_mb"] = private_memory_mb()
        tenth = Collection.build(linked(files[: len(files) // 10], work / "tenth"))
        RATIOS["growth_from_a_tenth"] = whole / timed(
            "a tenth of them", searcher(tenth), queries[1]
        )
        classic = Collection.build(linked(files[:N_CLASSIC], work / "classic"), method="classic")
        what = f"classic search, {len(classic)} images"
        RATIOS["classic_search_ms"] = 1000 * timed(what, searcher(classic), queries[1])
        RATIOS["classic_described_ms"] = 1000 * timed_described(classic, queries[1])
        time_counting(work)
        time_command_line(work / "all", queries[1][0], work)
        if args.repeat:
            time_copies(collection, args.repeat, queries[1][:6], work)
        if args.learned:
            peer = time_sam()
            time_trained_job(work, peer)
            time_learned_indexing(files, work, peer)
            time_learned_search(files, queries[1][:6], work)
    print(json.dumps({key: round(float(value), 3) for key, value in RATIOS.items()}))


if __name__ == "__main__":
    main()
