package browser_test

import (
	"fmt"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAWorkflowsPageFitsAndSendsItsSignal(t *testing.T) {
	t.Parallel()
	b := openTab(t, chromium(t))
	page := fmt.Sprint("/jobs/", sample.RunWorkflow(t, b.pool, worker.Config{}).Order)
	for _, width := range []int{375, 1280} {
		b.resize(width, 1300)
		b.visit(page + "/children").shown("children").visit(page).shown("workflow")
	}
	b.click("Send…").tabTo("[name=payload]").write("900").click("Send the signal").sure(saying("The signal was sent"))
	b.holds("SELECT result = '900' FROM fencepost.waits WHERE key = 'settle'")
}
