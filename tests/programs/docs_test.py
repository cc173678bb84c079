"""Every C++ and CUDA block of the documentation compiles, and every link leads somewhere.

A block's definitions go into a namespace of its own, and its statements into a function. The names that
blocks take for granted are declared in given.hpp. The tutorial's blocks make one program, which is run.
"""

import os
import pathlib
import re
import unittest

from program import NO_GPU, ROOT, ProgramTest, run

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
TUTORIAL = ROOT / "docs/tutorial.md"
DEFINITION = re.compile(r"#include|using |struct |class |constexpr |__global__ |[\w:<>]+ \w+\([^[\n]*\) \{")


def blocks_of(page, language):
    """For each block, its definitions and its statements."""
    text = page.read_text()
    for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.S | re.M):
        definitions = statements = ""
        for paragraph in re.finditer(r"^\S.*?(?=\n\n\S|\Z)", block[1], re.S | re.M):
            line = text.count("\n", 0, block.start(1) + paragraph.start()) + 1
            code = f'#line {line} "{page}"\n{paragraph[0]}\n'
            if DEFINITION.match(paragraph[0]):
                definitions += code
            else:
                statements += code
        yield definitions, statements


def source_of(language):
    blocks = [block for page in PAGES if page != TUTORIAL for block in blocks_of(page, language)]
    source = f'#include "{ROOT}/tests/programs/given.hpp"\n'
    for number, (definitions, statements) in enumerate(blocks):
        # Its own include, inside the namespace, then does nothing.
        source += "".join(re.findall(r"^#include .*\n", definitions, re.M))
        source += f"namespace block{number} {{\n{definitions}void statements() {{\n{statements}}}}}\n"
    return source


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class DocsTest(ProgramTest):
    def assert_compiles(self, language, name, *compiler):
        source = source_of(language)
        self.assertIn("#line", source)
        self.output_of(run(*compiler, "-std=c++20", f"-I{ROOT}/include", self.write(name, source)))

    def test_the_tutorial_learns(self):
        definitions, statements = map("".join, zip(*blocks_of(TUTORIAL, "cpp"), strict=True))
        source = self.write("tutorial.cpp", f"{definitions}int main() {{\n{statements}}}\n")
        library = pathlib.Path(os.environ["LIBRARY"])
        if library.suffix == ".a":
            self.skipTest("the README's command is for a shared library")
        link = [library, f"-Wl,-rpath,{library.parent}", "-o", self.folder / "tutorial"]
        self.output_of(run(os.environ["CXX"], "-std=c++20", f"-I{ROOT}/include", source, *link))
        printed = self.output_of(run(self.folder / "tutorial", cwd=self.folder, env=NO_GPU))
        self.assertTrue(printed.endswith("accuracy 1.00\nclass 0\ngradients agree\naccuracy 1.00\n"), printed)

    def test_cpp_blocks_compile(self):
        self.assert_compiles("cpp", "blocks.cpp", os.environ["CXX"], "-fsyntax-only", "-I/usr/include/eigen3")

    @unittest.skipUnless(os.environ.get("NVCC"), "no working nvcc")
    def test_cuda_blocks_compile(self):
        self.assert_compiles("cuda", "blocks.cu", os.environ["NVCC"], "-c", "-o", self.folder / "blocks.o")

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"^```.*?^```|`[^`]*`", "", page.read_text(), flags=re.S | re.M)
            for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
                with self.subTest(page=page.name, link=f"{name}#{anchor}"):
                    target = page.parent / name if name else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors_of(target))


if __name__ == "__main__":
    unittest.main()
