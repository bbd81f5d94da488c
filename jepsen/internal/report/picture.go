package report

import (
	"encoding/json"
	"fmt"
)

// Porcupine sizes its boxes by measuring their text as its page loads. A sandboxed frame may not be laid out by then,
// and in Chromium every text then measures zero. So the frame waits until it has a width, and then becomes the picture.
const pictureLoader = `<!doctype html>
<noscript>This picture is drawn by a script.</noscript>
<script>
onload = () => setTimeout(function show() {
  if (!document.documentElement.offsetWidth) return setTimeout(show, 20)
  const picture = %s
  document.open()
  document.write(picture)
  document.close()
})
</script>`

// pictureFrame is the page for a picture's frame, or "" if there is no picture.
func pictureFrame(picture []byte) string {
	if len(picture) == 0 {
		return ""
	}
	// A string always marshals, and with "<" escaped, so that it cannot end the script.
	literal, _ := json.Marshal(string(picture))
	return fmt.Sprintf(pictureLoader, literal)
}
