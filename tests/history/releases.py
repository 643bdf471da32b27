"""A history whose builds are one interpreter with different environment variables."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from k2scale.builds.select import Candidate
from k2scale.errors import UnavailableError
from k2scale.probe.experiment import Build
from k2scale.records import BuildInfo, Revision

BROKEN = None


class Releases:
    """Release number n has the nth traits."""

    def __init__(self, traits):
        self.candidates = [
            Candidate("toy", Revision(str(n), f"{n:x}" * 40), partial(self.provision, n, trait))
            for n, trait in enumerate(traits)
        ]

    def provision(self, number, traits, _progress):
        if traits is BROKEN:
            raise UnavailableError("It does not compile.")
        info = BuildInfo("toy", str(number), key=str(number), commit=f"{number:x}" * 40)
        info = replace(info, torch=traits.get("torch"))
        return Build(info, Path(sys.executable), {"TRAITS": json.dumps(traits)})

    def find(self, name):
        return self.candidates[int(name)]

    def ends(self, *names):
        return tuple(map(self.find, names))

    def between(self, *ends):
        first, last = sorted(map(self.candidates.index, ends))
        return self.candidates[first : last + 1]

    def merged_branch(self, _before, _after):
        return []
