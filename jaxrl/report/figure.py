"""Matplotlib figures that need neither pyplot nor a display."""

import io
import warnings

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    def to_bytes(self, format: str) -> bytes:
        image = io.BytesIO()
        # SVG text stays text, for the browser to set in any script. Fixed ids make it repeatable.
        style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxrl"})
        with style, warnings.catch_warnings():
            if format == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing")
            dateless = {"Date": None} if format == "svg" else None
            self.savefig(image, format=format, bbox_inches="tight", metadata=dateless)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook shows the figure through this."""
        return self.to_bytes("png")
