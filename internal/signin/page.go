package signin

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"example.com/relay/internal/edge"
	"example.com/relay/internal/wire"
)

const (
	codeDatabaseDown    = "database_temporarily_unavailable"
	codeNotAllowed      = "email_not_allowed"
	codeUnverified      = "email_not_verified"
	codeProviderRefused = "oidc_refused"
	codeProviderFailed  = "oidc_provider_failed"
	codeAttemptUnknown  = "oidc_attempt_unknown"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageFile string

	// Browsers turn CRLF into LF before they hash a style.
	pageCSS      = strings.ReplaceAll(pageFile, "\r", "")
	pageCSSHash  = sha256.Sum256([]byte(pageCSS))
	pageTemplate = template.Must(template.New("page").Parse(pageHTML))

	explanations = map[string]string{
		string(errWrongCode):      "That code is wrong, has expired or has been used. Check it, or ask for a new one.",
		string(errTooManyGuesses): "Too many wrong codes have come from your address. Wait a minute, then try again.",
		string(errUserRemoved):    "Your account was removed from this relay. Whoever runs it can add you again.",
		string(errEmailTaken):     "Your email address belongs to another account on this relay. Ask whoever runs it to remove that account.",
		codeNotAllowed:            "Your email address is not on this relay's list. Choose another account, or ask whoever runs the relay to add you.",
		codeUnverified:            "The provider did not give a verified email address for your account.",
		codeProviderRefused:       "The provider did not sign you in.",
		codeProviderFailed:        "Signing in with the provider failed. Try again; if it keeps failing, the relay's log says why.",
		codeAttemptUnknown:        "This sign-in has expired, or began in another browser. Start again from Orca.",
		wire.CodeRequestTooLarge:  "That is too long to be a code.",
	}
)

type pageView struct {
	Style                     template.CSS
	Host, Problem             string
	FormURL, CancelURL        string // empty if there is no valid attempt
	ProviderURL, ProviderName string
}

// page makes a handler for a browser. The step fills in the attempt once it
// knows it, so that a refusal can offer the form again.
func (s *Service) page(step func(echo.Context, *attempt) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		c.Response().Header().Set("Referrer-Policy", "no-referrer")
		var a attempt
		err := s.cfg.Limiter.Allow(c.Request())
		if err == nil {
			err = step(c, &a)
		}
		refusal, refused := errors.AsType[edge.Error](err)
		if !refused {
			return err
		}
		if refusal.RetryAfter > 0 {
			c.Response().Header().Set("Retry-After", strconv.Itoa(int((refusal.RetryAfter+time.Second-1)/time.Second)))
		}
		// The error handler counts and logs the refusal, and leaves the page as it is.
		return errors.Join(refusal, s.render(c, refusal.Status, a, explain(refusal)))
	}
}

func explain(refusal edge.Error) string {
	if refusal.Code == wire.CodeInvalidRequest {
		return fmt.Sprintf("This sign-in request is not valid: %v. Start again from Orca.", refusal.Cause)
	}
	if text, known := explanations[refusal.Code]; known {
		return text
	}
	return "The relay cannot sign you in right now. Try again in a moment."
}

func (s *Service) render(c echo.Context, status int, a attempt, problem string) error {
	_, host, _ := strings.Cut(s.cfg.Origin, "://")
	view := pageView{Style: template.CSS(pageCSS), Host: host, Problem: problem} //nolint:gosec // an embedded file
	formAction := "'none'"
	if a != (attempt{}) {
		view.FormURL, view.CancelURL = pathAuthorize+"?"+a.query(), a.answer("error", "access_denied")
		// Browsers hold the redirect that follows a form to form-action too.
		formAction = "'self' " + a.desktopOrigin()
		if s.provider != nil {
			// With the origin, as the cookie must be set where the provider returns to.
			view.ProviderURL, view.ProviderName = s.cfg.Origin+pathOIDCStart+"?"+a.query(), s.provider.name
		}
	}
	var body bytes.Buffer
	if err := pageTemplate.Execute(&body, view); err != nil {
		return err
	}
	header := c.Response().Header()
	header.Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; style-src 'sha256-%s'; form-action %s; frame-ancestors 'none'; base-uri 'none'",
		base64.StdEncoding.EncodeToString(pageCSSHash[:]), formAction))
	header.Set("X-Frame-Options", "DENY")
	return c.HTMLBlob(status, body.Bytes())
}
