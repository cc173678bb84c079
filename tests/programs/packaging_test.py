"""A project outside the checkout gets Lamina by each route, and trains on digits.

Installed takes the finished build in $BUILD. Subproject builds the last commit with the CMake options in
$OPTIONS, which takes minutes, so ctest leaves it to .ci/run and scripts/test-packages.
"""

import json
import os
import re
import shutil
import unittest

from program import NO_GPU, ROOT, ProgramTest, run


class ConsumerTest(ProgramTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tests/packaging/consumer", self.folder / "consumer")
        self.build = self.folder / "build"

    def configure(self, route, place, *options):
        (self.build / "CMakeCache.txt").unlink(missing_ok=True)
        command = ["cmake", "-S", self.folder / "consumer", "-B", self.build, "-G", "Ninja"]
        command += [f"-DROUTE={route}", f"-DFROM={place}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        return run(*command, *options)

    def assert_trains(self, route, place, *options):
        self.output_of(self.configure(route, place, *options))
        self.output_of(run("cmake", "--build", self.build, "--parallel", os.cpu_count(), timeout=1200))
        result = run(self.build / "train", ROOT / "data/mnist-sample", env=NO_GPU)
        accuracy, image, gpu = self.output_of(result).splitlines()
        self.assertGreater(float(accuracy.split()[1]), 0.88)
        self.assertIn("not a JPEG", image)
        self.assertIn("no GPU can be used", gpu)
        self.assertEqual(result.stderr, "")

        for entry in json.loads((self.build / "compile_commands.json").read_text()):
            if entry["file"].startswith(str(self.folder / "consumer")):
                self.assertNotRegex(entry["command"], r" -(march|W|f[^P]|O[1-3]|DEigen|iquote)")


class Installed(ConsumerTest):
    def package(self, generator, pattern):
        config = f"{os.environ['BUILD']}/CPackConfig.cmake"
        self.output_of(run("cpack", "--config", config, "-G", generator, "-B", self.folder))
        return next(self.folder.glob(pattern))

    def test_cmake_install_gives_a_tree_that_can_be_moved(self):
        self.output_of(run("cmake", "--install", os.environ["BUILD"], "--prefix", self.folder / "first"))
        prefix = (self.folder / "first").rename(self.folder / "second")
        distributed = any(prefix.rglob("liblamina_distributed.*"))
        self.assert_trains("installed", prefix, *(["-DCOMPONENTS=distributed"] if distributed else []))
        refused = self.configure("installed", prefix, "-DCOMPONENTS=wings")
        self.assertIn("without the component", refused.stderr)

    def test_the_tarball(self):
        shutil.unpack_archive(self.package("TGZ", "*.tar.gz"), self.folder / "opt")
        self.assert_trains("installed", next((self.folder / "opt").iterdir()))

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps") and shutil.which("file"), "needs dpkg-dev and file")
    def test_the_debian_package(self):
        package = self.package("DEB", "*.deb")
        depends = re.findall(r"lib[a-z]+", self.output_of(run("dpkg-deb", "--field", package, "Depends")))
        self.assertLessEqual({"libcsv", "libexif", "libfmt"}, set(depends))
        self.output_of(run("dpkg-deb", "--extract", package, self.folder / "root"))
        self.assert_trains("installed", self.folder / "root/usr")


@unittest.skipUnless("OPTIONS" in os.environ, "takes minutes")
class Subproject(ConsumerTest):
    def test_fetch_content_and_add_subdirectory(self):
        commit = self.output_of(run("git", "-C", ROOT, "rev-parse", "HEAD")).strip()
        # All use one folder, so that the library is compiled only once.
        for shared in ["OFF", "ON"]:
            options = [*os.environ["OPTIONS"].split(), f"-DBUILD_SHARED_LIBS={shared}"]
            self.assert_trains("fetch", ROOT.as_uri(), f"-DCOMMIT={commit}", *options)
            self.assert_trains("subdirectory", self.build / "_deps/lamina-src", *options)


if __name__ == "__main__":
    unittest.main()
