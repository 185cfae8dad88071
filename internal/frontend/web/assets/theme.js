// The button that overrides the system's choice of light or dark.

const themeKey = 'berth.theme';
const themes = ['auto', 'light', 'dark'];

export function offerThemes(button) {
  let theme;
  function apply(name) {
    theme = themes.includes(name) ? name : 'auto';
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  }
  apply(localStorage.getItem(themeKey));
  button.onclick = () => {
    apply(themes[(themes.indexOf(theme) + 1) % themes.length]);
    localStorage.setItem(themeKey, theme);
  };
}
