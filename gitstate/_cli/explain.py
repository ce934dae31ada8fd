"""Commands that say why: compare, drift, blame and bisect."""

from gitstate._cli.bisect import bisect as bisect
from gitstate._cli.blame import blame as blame
from gitstate._cli.compare import compare as compare
from gitstate._cli.drift import drift as drift
